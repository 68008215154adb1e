package kubernetes

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/regent-cp/regent/internal/driver"
)

// conflictBackoff retries for longer than a burst of status updates by the StatefulSet controller.
var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.6, Jitter: 0.5}

// checkEpoch rejects an epoch below the highest stored in the namespace, and stores a higher one.
// Kubernetes has no transactions, so a later leader can still write after this check; each StatefulSet
// carries its own epoch for that case.
func (d *Driver) checkEpoch(ctx context.Context, f driver.FencingToken) error {
	name := "regent-epoch-" + f.Cluster
	return retry.RetryOnConflict(conflictBackoff, func() error {
		live, err := d.api.configMaps.get(ctx, name)
		if err != nil {
			return err
		}
		if live != nil {
			epoch, _ := strconv.ParseUint(live.Data["epoch"], 10, 64) // A damaged one is replaced.
			if epoch >= f.Epoch {
				return f.CheckEpoch(epoch)
			}
		}
		next := &corev1.ConfigMap{
			APIVersion: "v1", Kind: "ConfigMap",
			Name: name, Labels: map[string]string{labelManagedBy: fieldManager, labelCluster: f.Cluster},
			Data: map[string]string{"epoch": strconv.FormatUint(f.Epoch, 10)},
		}
		setPrecondition(next, live)
		return d.api.configMaps.apply(ctx, next)
	})
}
