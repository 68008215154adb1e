VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.1.0-dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/regent/tools

# One set of flags for every target, so that they share Go's build cache.
export GOFLAGS := -trimpath -buildvcs=false $(GOFLAGS)
export CGO_ENABLED := 0
export PATH := $(PATH):$(TOOLS)/bin
export VERSION TOOLS

.PHONY: build test lint soak bench dist servers clean

build: ## bin/regent
	go build -ldflags '-X main.version=$(VERSION)' -o bin/regent ./cmd/regent

test: servers ## Every test. RACE=1 adds the race detector; ARGS replaces ./...
	@scripts/test $(or $(ARGS),./...)

# The linter is built here, since it cannot read a Go that is newer than the one that built it.
lint: ## golangci-lint and go vet
	go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0 run ./...
	go vet ./...

soak: servers ## The long run of the fault suite
	@REGENT_SOAK=1 scripts/test -v -timeout 2h ./test/faults

bench: servers ## Regent beside its peers
	go test ./test/bench -count=1 -v -timeout 1h -full $(ARGS)

dist: ## Archives and .deb packages in dist/
	scripts/dist dist $(PLATFORMS)

# A server that cannot be fetched only skips its tests, and the skips are listed.
servers:
	@scripts/fetch consul nomad etcd kube-apiserver redis-server || true

clean:
	rm -rf bin dist
