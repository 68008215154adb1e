//go:build linux

package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/internal/driver/host/validation"
	"github.com/regent-cp/regent/model"
)

// Set is the volumes of one instance, and of later instances of the same name.
// The uid belongs to the set, so passing it to a later instance changes no file's owner.
type Set struct {
	manager   *Manager
	storageID string
	cluster   string
	uid       int
	// deploymentID is the attached deployment, or "". It is guarded by manager.mu.
	deploymentID string

	// mu is held while volumes are created or purged. That is slow and acquires
	// the host's fence, so code that holds the fence must not acquire mu.
	mu sync.Mutex
	// created is replaced under mu, and may be read without it.
	created atomic.Pointer[map[string]volumeRecord]
	// inUse holds volume names. It gains a name only under mu, or before the first purge.
	inUse atomic.Pointer[map[string]bool]
}

// UID returns the uid that owns the volumes and runs the replicas. 0 means the daemon's.
func (s *Set) UID() int { return s.uid }

func (s *Set) createdVolumes() map[string]volumeRecord { return *s.created.Load() }

// SetInUse replaces the names of the volumes that cannot be purged.
func (s *Set) SetInUse(names map[string]bool) { s.inUse.Store(&names) }

func (s *Set) saveRecord(created map[string]volumeRecord) (err error) {
	if path := filepath.Join(s.manager.cfg.RecordDir, s.storageID+".json"); len(created) == 0 {
		err = statefile.RemoveDurable(path)
	} else {
		err = statefile.WriteDurable(path, &Record{Cluster: s.cluster, UID: s.uid, Volumes: created})
	}
	if err == nil {
		s.created.Store(&created)
	}
	return err
}

func (s *Set) volumePath(name string, class model.VolumeClass) string {
	return s.manager.Path(driver.VolumeID{Storage: s.storageID, Name: name}, class)
}

// ReplicaPath returns one replica's directory of a volume.
func (s *Set) ReplicaPath(name string, class model.VolumeClass, index int) string {
	if class == model.VolumeShared {
		return s.volumePath(name, class)
	}
	return filepath.Join(s.volumePath(name, class), strconv.Itoa(index))
}

// ListReplicaPaths returns one replica's directories of w's volumes.
func (s *Set) ListReplicaPaths(w *model.Workload, index int) (paths []string) {
	for name, v := range w.Volumes {
		paths = append(paths, s.ReplicaPath(name, v.Class, index))
	}
	return paths
}

// EnsureVolumes creates the directories of w's volumes that were never created, and marks
// the volumes as in use. A volume that is in usedNames and has no record was lost with the
// data directory. It is an error unless its directory has been restored.
func (s *Set) EnsureVolumes(w *model.Workload, usedNames []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	created := map[string]volumeRecord{}
	maps.Copy(created, s.createdVolumes())
	for name, v := range w.Volumes {
		previous, exists := created[name]
		if exists && previous.Class != v.Class {
			return validation.NewClassChangeError(name, previous.Class)
		}
		if !exists && slices.Contains(usedNames, name) {
			if w.Replicas == 0 {
				continue
			}
			if err := verifyDirectory(name, s.volumePath(name, v.Class)); err != nil {
				return model.Errorf(model.CodeConflict, "%v", err)
			}
		}
		next := volumeRecord{Class: v.Class}
		if v.Class != model.VolumeShared {
			next.Replicas = max(previous.Replicas, w.Replicas)
		}
		if next == previous {
			continue
		}
		if err := s.createDirectories(name, previous, next); err != nil {
			return fmt.Errorf("create volume %s: %w", name, err)
		}
		created[name] = next
	}
	inUse := map[string]bool{}
	maps.Copy(inUse, *s.inUse.Load())
	for name := range w.Volumes {
		inUse[name] = true
	}
	s.SetInUse(inUse)
	if maps.Equal(created, s.createdVolumes()) {
		return nil
	}
	return s.saveRecord(created)
}

func (s *Set) createDirectories(name string, previous, next volumeRecord) error {
	path := s.volumePath(name, next.Class)
	if previous == (volumeRecord{}) {
		mode := fs.FileMode(filesystem.ModeTraverseOnly)
		if next.Class == model.VolumeShared {
			if err := s.manager.checkSharedRoot(); err != nil {
				return err
			}
			mode = filesystem.ModeOwnerOnly
		}
		if err := filesystem.CreateDirectory(path, mode); err != nil {
			return err
		}
		if err := filesystem.SyncDirectory(filepath.Dir(path)); err != nil {
			return err
		}
	}
	for i := previous.Replicas; i < next.Replicas; i++ {
		if err := filesystem.CreateDirectory(s.ReplicaPath(name, next.Class, i), filesystem.ModeOwnerOnly); err != nil {
			return err
		}
	}
	return filesystem.SyncDirectory(path)
}

// VerifyDirectories fails if a replica's directory of one of w's volumes is missing.
func (s *Set) VerifyDirectories(w *model.Workload, index int) error {
	for name, v := range w.Volumes {
		if err := verifyDirectory(name, s.ReplicaPath(name, v.Class, index)); err != nil {
			return err
		}
	}
	return nil
}

// ChownDirectories makes the set's uid the owner of a replica's directories of w's volumes, as after a restore.
func (s *Set) ChownDirectories(w *model.Workload, index int) error {
	for name, v := range w.Volumes {
		if err := filesystem.ChownRecursive(s.ReplicaPath(name, v.Class, index), s.uid); err != nil {
			return fmt.Errorf("change the owner of volume %s to uid %d: %w", name, s.uid, err)
		}
	}
	return nil
}

func verifyDirectory(volumeName, path string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("volume %s has vanished from %s: mount or restore it, or create that directory to start with an empty volume", volumeName, path)
	} else if err != nil {
		return fmt.Errorf("volume %s: %w", volumeName, err)
	}
	return nil
}
