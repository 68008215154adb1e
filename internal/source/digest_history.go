package source

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

const (
	digestFileName   = "manifests-seen.json"
	digestFileFormat = 1
	// maxDigestCount limits the history of one directory while the store is unavailable.
	maxDigestCount = 1000
)

// digestHistory persists the digests that each of this controller's directories has had
// since the one last applied. A copy whose history includes that digest is not older than it.
type digestHistory struct {
	path string
	log  *zap.Logger

	mu   sync.Mutex
	data digestFile
}

type digestFile struct {
	Format int `json:"format"`
	// Digests holds each directory's digests, oldest first.
	Digests map[string][]string `json:"digests"`
}

// loadDigestHistory starts empty if the file cannot be read, which at worst makes the leader hold a directory.
func loadDigestHistory(dataDir string, directories []string, log *zap.Logger) *digestHistory {
	h := &digestHistory{path: filepath.Join(dataDir, digestFileName), log: log, data: digestFile{Format: digestFileFormat, Digests: map[string][]string{}}}
	var stored digestFile
	data, err := os.ReadFile(h.path)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("reading the manifest digest history failed; starting with an empty one", zap.String("file", h.path), zap.Error(err))
	}
	for _, directory := range directories {
		h.data.Digests[directory] = stored.Digests[directory]
	}
	return h
}

func (h *digestHistory) has(directory, digest string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Contains(h.data.Digests[directory], digest)
}

func (h *digestHistory) add(directory, digest string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	digests := h.data.Digests[directory]
	if digest == "" || len(digests) > 0 && digests[len(digests)-1] == digest {
		return
	}
	if len(digests) >= maxDigestCount {
		digests = slices.Delete(digests, 1, 2)
	}
	h.data.Digests[directory] = append(digests, digest)
	h.save()
}

// dropSuperseded removes the digests before the one last applied. Otherwise a directory
// that missed a revert to an earlier copy would appear to be up to date.
func (h *digestHistory) dropSuperseded(v store.View) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, source := range record.Sources.Scan(v, "") {
		for directory, digests := range h.data.Digests {
			if i := slices.Index(digests, source.Digest); i > 0 {
				h.data.Digests[directory] = digests[i:]
				h.save()
			}
		}
	}
}

func (h *digestHistory) save() {
	data, err := json.Marshal(h.data)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(h.path), 0o700)
	}
	if err == nil {
		err = renameio.WriteFile(h.path, data, 0o600)
	}
	if err != nil {
		h.log.Warn("saving the manifest digest history failed", zap.String("file", h.path), zap.Error(err))
	}
}
