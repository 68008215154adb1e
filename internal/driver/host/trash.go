//go:build linux

package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/notify"
	"github.com/regent-cp/regent/model"
)

const trashRetryInterval = time.Minute

// trash deletes directories in the background, so that a large one holds no lock or launch slot.
type trash struct {
	dir       string
	added     notify.Signal
	removeAll func(ctx context.Context, path string) error
}

func newTrash(dir string) *trash {
	return &trash{dir: dir, added: notify.NewSignal(), removeAll: filesystem.RemoveAll}
}

// discard moves path, if it exists, into the trash. If the rename fails, as on a full disk, it deletes path before it returns.
func (t *trash) discard(ctx context.Context, path string) error {
	if filesystem.IgnoreNotExist(os.Remove(path)) == nil {
		return nil
	}
	if os.Rename(path, filepath.Join(t.dir, model.NewID())) != nil {
		return t.removeAll(ctx, path)
	}
	t.added.Notify()
	return nil
}

// run deletes the content of the trash, including what an earlier daemon left, until ctx ends.
func (t *trash) run(ctx context.Context, log *zap.Logger) {
	for {
		entries, err := os.ReadDir(t.dir)
		for _, e := range entries {
			err = errors.Join(err, t.removeAll(ctx, filepath.Join(t.dir, e.Name())))
		}
		var retry <-chan time.Time
		if err != nil && ctx.Err() == nil {
			log.Warn("deleting discarded files failed", zap.String("directory", t.dir), zap.Duration("retry_in", trashRetryInterval), zap.Error(err))
			retry = time.After(trashRetryInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-t.added:
		case <-retry:
		}
	}
}
