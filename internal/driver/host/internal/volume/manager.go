//go:build linux

// Package volume creates, records, measures and purges a host's volumes. The records are
// stored apart from the data, so that missing data is reported rather than recreated empty.
package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/internal/allocator"
	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/model"
)

// sharedMarkerFile distinguishes the mounted shared root from its empty mount point.
const sharedMarkerFile = ".regent-shared"

// Config holds a Manager's absolute paths and dependencies.
type Config struct {
	// RecordDir contains one Record for each storage ID.
	RecordDir string
	// LocalRoot and SharedRoot contain the data of the two volume classes.
	LocalRoot, SharedRoot string
	Allocator             *allocator.Allocator
}

// Manager tracks every volume that the host has created.
type Manager struct {
	cfg Config

	mu   sync.Mutex
	sets map[string]*Set // By storage ID.
	// corrupt holds the storage IDs whose records must be rebuilt. They are not in sets.
	corrupt map[string]bool
}

// Record is the content of STORAGE.json in Config.RecordDir.
type Record struct {
	Cluster string                  `json:"cluster"`
	UID     int                     `json:"uid,omitempty"`
	Volumes map[string]volumeRecord `json:"volumes"`
}

type volumeRecord struct {
	Class model.VolumeClass `json:"class"`
	// Replicas counts the per-replica directories of a local volume.
	Replicas int `json:"replicas,omitempty"`
}

// OpenManager loads the records, and reserves their uids.
func OpenManager(cfg Config) (*Manager, error) {
	records, err := statefile.ReadAll[Record](cfg.RecordDir)
	if err != nil {
		return nil, err
	}
	m := &Manager{cfg: cfg, sets: map[string]*Set{}, corrupt: map[string]bool{}}
	for storageID, record := range records {
		if record.Cluster == "" {
			m.corrupt[storageID] = true
		} else if _, err := m.addSet(storageID, record); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Manager) addSet(storageID string, record *Record) (*Set, error) {
	uid, err := m.cfg.Allocator.AllocateUID(record.UID)
	if err != nil {
		return nil, err
	}
	s := &Set{manager: m, storageID: storageID, cluster: record.Cluster, uid: uid}
	s.created.Store(&record.Volumes)
	s.SetInUse(nil)
	m.sets[storageID] = s
	return s, nil
}

// Attach assigns the volumes of a storage ID to one deployment. uid is the deployment's previous uid, or 0.
func (m *Manager) Attach(cluster, deploymentID, storageID string, uid int) (s *Set, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.rebuildIfCorrupt(cluster, storageID, uid); err != nil {
		return nil, err
	}
	switch s = m.sets[storageID]; {
	case s == nil:
		if s, err = m.addSet(storageID, &Record{Cluster: cluster, UID: uid}); err != nil {
			return nil, err
		}
	case s.cluster != cluster:
		return nil, model.Errorf(model.CodeConflict, "the volumes of storage %s belong to another Regent installation", storageID)
	case s.deploymentID != "":
		return nil, fmt.Errorf("the volumes of storage %s are still in use by deployment %s", storageID, s.deploymentID)
	}
	s.deploymentID = deploymentID
	return s, nil
}

// Detach reverses Attach. It keeps the data.
func (m *Manager) Detach(s *Set) {
	s.SetInUse(nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	s.deploymentID = ""
	m.deleteSetIfUnused(s)
}

func (m *Manager) deleteSetIfUnused(s *Set) {
	if s.deploymentID == "" && len(s.createdVolumes()) == 0 && m.sets[s.storageID] == s {
		delete(m.sets, s.storageID)
		m.cfg.Allocator.ReleaseUID(s.uid)
	}
}

// listVolumes returns the class of each volume of a cluster, or of all clusters if cluster is "".
func (m *Manager) listVolumes(cluster string) map[driver.VolumeID]model.VolumeClass {
	m.mu.Lock()
	defer m.mu.Unlock()
	classes := map[driver.VolumeID]model.VolumeClass{}
	for _, s := range m.sets {
		for name, record := range s.createdVolumes() {
			if cluster == "" || cluster == s.cluster {
				classes[driver.VolumeID{Storage: s.storageID, Name: name}] = record.Class
			}
		}
	}
	return classes
}

// Path returns the directory that contains a volume's data for all replicas.
func (m *Manager) Path(id driver.VolumeID, class model.VolumeClass) string {
	if class == model.VolumeShared {
		return filepath.Join(m.cfg.SharedRoot, id.String())
	}
	return filepath.Join(m.cfg.LocalRoot, id.String())
}

// checkSharedRoot fails if shared volumes exist and the root has no sharedMarkerFile.
// If none exists yet, it creates the marker.
func (m *Manager) checkSharedRoot() error {
	marker := filepath.Join(m.cfg.SharedRoot, sharedMarkerFile)
	if _, err := os.Stat(marker); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, class := range m.listVolumes("") {
		if class == model.VolumeShared {
			return fmt.Errorf("the shared root %s is missing: mount it again, or if its data is lost, create the file %s", m.cfg.SharedRoot, marker)
		}
	}
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		return fmt.Errorf("initialize the host's shared_root: %w", err)
	}
	return nil
}

// Purge deletes a volume's data. Only the rename of its directory runs inside runFenced, because the deletion is slow.
func (m *Manager) Purge(cluster string, id driver.VolumeID, runFenced func(write func() error) error) error {
	m.mu.Lock()
	err := m.rebuildIfCorrupt(cluster, id.Storage, 0)
	s := m.sets[id.Storage]
	m.mu.Unlock()
	if s == nil || s.cluster != cluster {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	record, ok := s.createdVolumes()[id.Name]
	switch {
	case !ok:
		return nil
	case (*s.inUse.Load())[id.Name]:
		return model.Errorf(model.CodeConflict, "volume %s is in use", id.Name)
	case record.Class == model.VolumeShared:
		if err := m.checkSharedRoot(); err != nil {
			return err
		}
	}
	path := m.Path(id, record.Class)
	trashPath := filepath.Join(filepath.Dir(path), ".purged-"+filepath.Base(path))
	if err := filesystem.RemoveAll(context.Background(), trashPath); err != nil { // An interrupted purge leaves it behind.
		return err
	}
	if err := runFenced(func() error { return filesystem.IgnoreNotExist(os.Rename(path, trashPath)) }); err != nil {
		return err
	}
	if err := filesystem.RemoveAll(context.Background(), trashPath); err != nil {
		return err
	}
	remaining := maps.Clone(s.createdVolumes())
	delete(remaining, id.Name)
	if err := s.saveRecord(remaining); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.deleteSetIfUnused(s)
	return nil
}

// MeasureUsage walks each volume of a cluster, including released ones. It omits those that it cannot read.
func (m *Manager) MeasureUsage(ctx context.Context, cluster string) ([]driver.VolumeUsage, error) {
	var usages []driver.VolumeUsage
	for id, class := range m.listVolumes(cluster) {
		if usedBytes, err := filesystem.MeasureDiskUsage(ctx, m.Path(id, class)); err == nil {
			usages = append(usages, driver.VolumeUsage{VolumeID: id, UsedBytes: usedBytes})
		}
	}
	return usages, ctx.Err()
}
