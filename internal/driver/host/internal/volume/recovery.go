//go:build linux

package volume

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/driver/host/internal/filesystem"
	"github.com/regent-cp/regent/model"
)

// ListCorrupt returns the storage IDs whose records are corrupt. Attach and Purge rebuild such a record.
func (m *Manager) ListCorrupt() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.corrupt))
}

// rebuildIfCorrupt replaces a corrupt record with one that lists the existing directories. It requires m.mu.
func (m *Manager) rebuildIfCorrupt(cluster, storageID string, uid int) error {
	if !m.corrupt[storageID] {
		return nil
	}
	volumes, err := m.scanVolumes(storageID)
	if err != nil {
		return fmt.Errorf("rebuild the corrupt record of storage %s: %w", storageID, err)
	}
	s, err := m.addSet(storageID, &Record{Cluster: cluster, UID: uid, Volumes: volumes})
	if err != nil {
		return err
	}
	delete(m.corrupt, storageID)
	_ = s.saveRecord(volumes) // If this fails, the next daemon rebuilds the record again.
	return nil
}

func (m *Manager) scanVolumes(storageID string) (map[string]volumeRecord, error) {
	volumes := map[string]volumeRecord{}
	for class, root := range map[model.VolumeClass]string{model.VolumeLocal: m.cfg.LocalRoot, model.VolumeShared: m.cfg.SharedRoot} {
		entries, err := os.ReadDir(root)
		if filesystem.IgnoreNotExist(err) != nil {
			return nil, err
		}
		for _, e := range entries {
			name, ok := strings.CutPrefix(e.Name(), storageID+"-")
			if !ok {
				continue
			}
			record := volumeRecord{Class: class}
			if class == model.VolumeLocal {
				replicaDirs, err := os.ReadDir(filepath.Join(root, e.Name()))
				if err != nil {
					return nil, err
				}
				for _, dir := range replicaDirs {
					if index, err := strconv.Atoi(dir.Name()); err == nil {
						record.Replicas = max(record.Replicas, index+1)
					}
				}
			}
			volumes[name] = record
		}
	}
	return volumes, nil
}
