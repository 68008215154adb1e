package driver

import (
	"context"
	"time"

	"github.com/regent-cp/regent/model"
)

// UsageProvider is a Driver that measures resource usage. Its calls may be slow. It omits what it cannot measure.
type UsageProvider interface {
	Nodes(ctx context.Context) ([]model.Node, error)
	Usage(ctx context.Context, cluster string) ([]Usage, error)
	VolumeUsage(ctx context.Context, cluster string) ([]VolumeUsage, error)
}

// Usage is what one replica consumes, descendants included.
type Usage struct {
	ID          string `json:"id"`
	Replica     int    `json:"replica"`
	MemoryBytes int64  `json:"memory_bytes"`
	// CPUSeconds only grows, except that it may start again when the replica does.
	CPUSeconds float64 `json:"cpu_seconds"`
	// At is when the engine measured, if it does so on a schedule of its own.
	At time.Time `json:"at,omitzero"`
}

// VolumeUsage is the space that a volume takes, over all replicas.
type VolumeUsage struct {
	VolumeID
	UsedBytes int64 `json:"used_bytes"`
}
