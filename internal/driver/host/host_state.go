//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/regent-cp/regent/internal/driver/host/internal/cgroup"
	"github.com/regent-cp/regent/internal/driver/host/internal/statefile"
	"github.com/regent-cp/regent/model"
)

// formatVersion is the version of everything in a host's data directory.
const formatVersion = 1

// hostState is the content of host.json.
type hostState struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Epochs holds the highest epoch seen of each cluster.
	Epochs map[string]uint64 `json:"epochs"`
	// CgroupRoot is the root of the latest daemon's cgroup tree.
	CgroupRoot cgroup.Group `json:"cgroups,omitzero"`
}

func loadHostState(dir dataDirectory) (hostState, error) {
	var state hostState
	switch err := statefile.Read(dir.hostFile(), &state); {
	case errors.Is(err, fs.ErrNotExist):
		return hostState{Format: formatVersion, ID: model.NewID(), Epochs: map[string]uint64{}}, nil
	case errors.Is(err, statefile.ErrCorrupt):
		return state, fmt.Errorf("%w; delete the file, which keeps every replica and volume, and start the daemon again", err)
	case err != nil:
		return state, err
	case state.Format != formatVersion:
		return state, fmt.Errorf("it has format %d, and this release reads format %d; use a later release", state.Format, formatVersion)
	}
	return state, nil
}
