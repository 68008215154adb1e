package record

import "github.com/regent-cp/regent/internal/store"

// ClusterOrigin holds at most one record, whose key is empty. It exists if an admin's command put this cluster in the
// store, which permits controllers that last loaded another cluster to switch to it. It is written in format 1 too.
const ClusterOrigin store.Table[Origin] = "cluster-origin"

// Origin names the command that put a cluster in the store.
type Origin struct {
	Command string `json:"command"`
}

// The values of Origin.Command.
const (
	OriginNewCluster = "new-cluster"
	OriginRestore    = "restore"
)
