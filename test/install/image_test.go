package install

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

func TestTheImageServesAsAnOrdinaryUserAndPassesItsHealthCheck(t *testing.T) {
	t.Parallel()
	testserver.RequireRoot(t)
	dir := t.TempDir()
	// As root, buildah keeps a cache under /var/lib whatever its flags say, so it gets one of its own.
	program := []string{
		testserver.RequireProgram(t, "unshare"), "--mount", "sh", "-c", `mount --bind "$0" /var/lib && exec "$@"`, t.TempDir(),
		testserver.RequireProgram(t, "buildah"), "--storage-driver=vfs", "--root=" + dir + "/root", "--runroot=" + dir + "/run",
	}
	buildah := func(args ...string) string {
		t.Helper()
		return runCommand(t, dir, nil, slices.Concat(program, args)...)
	}

	// The builder image borrows this machine's toolchain and caches, so nothing is pulled or fetched.
	goEnv := strings.Fields(runCommand(t, dir, nil, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"))
	builder := buildah("from", "scratch")
	buildah("copy", builder, "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/")
	buildah("copy", builder, t.TempDir(), "/tmp")
	for _, name := range []string{"bin", "lib", "lib64"} {
		runCommand(t, dir, nil, "ln", "-s", "usr/"+name, filepath.Join(buildah("mount", builder), name))
	}
	buildah("config", "--env=PATH=/go/bin:/usr/bin", "--env=GOMODCACHE=/modules", "--env=GOCACHE=/cache", "--env=GOPROXY=off", builder)
	buildah("commit", builder, "builder")
	buildah("build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=regent",
		"--build-arg=BUILDER=localhost/builder", "--build-arg=VERSION=v1.2.3",
		"--volume=/usr:/usr:ro", "--volume="+goEnv[0]+":/go:ro", "--volume="+goEnv[1]+":/modules:ro", "--volume="+goEnv[2]+":/cache",
		harness.Checkout(t))

	var image struct {
		Docker struct {
			Config struct {
				User            string
				Entrypoint, Cmd []string
				Healthcheck     struct{ Test []string }
			}
		}
	}
	if err := json.Unmarshal([]byte(buildah("inspect", "--type=image", "regent")), &image); err != nil {
		t.Fatal(err)
	}
	config := image.Docker.Config
	if config.User != "65532:65532" || len(config.Healthcheck.Test) < 2 {
		t.Fatalf("the image's config is %+v", config)
	}

	container, monitoring := buildah("from", "--pull-never", "regent"), testserver.ReserveAddress(t)
	inside := func(args ...string) *exec.Cmd {
		return exec.Command(program[0], slices.Concat(program[1:], []string{"run", "--isolation=chroot", container, "--"}, args)...)
	}
	probe := strings.Fields(strings.ReplaceAll(strings.Join(config.Healthcheck.Test[1:], " "), "127.0.0.1:7721", monitoring))
	if !strings.Contains(strings.Join(probe, " "), monitoring) {
		t.Fatalf("the health check %q does not ask the monitoring port", probe)
	}
	if harness.Run(t, inside(probe...)).ExitCode == 0 {
		t.Error("the health check passes with nothing running")
	}

	server := harness.Launch(t, inside(append(append(config.Entrypoint, config.Cmd...), "--listen", testserver.ReserveAddress(t), "--monitoring-listen", monitoring)...))
	t.Cleanup(func() { server.Stop() }) // Unlike a kill, this is passed on into the container.
	server.AwaitOutput(`"serving"`)
	harness.MustRun(t, inside(probe...))
	if status := harness.MustRun(t, inside("regent", "status")); !strings.Contains(status, "v1.2.3") {
		t.Errorf("regent status printed:\n%s", status)
	}
}
