package consul

import (
	"context"

	"github.com/hashicorp/consul/api"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/model"
)

// CheckDatacenter fails if Config.Datacenter is not the agent's datacenter. A session belongs to the agent's node,
// so no controller could acquire the lock in another. It retries until Consul responds or ctx is cancelled.
func (b *Backend) CheckDatacenter(ctx context.Context, log *zap.Logger) error {
	if b.datacenter == "" {
		return nil
	}
	datacenters, err := b.listDatacenters(ctx)
	if err != nil && ctx.Err() == nil {
		log.Warn("listing Consul's datacenters to check consul.datacenter failed", zap.Bool("retrying", isRetryable(err)), zap.Error(err))
	}
	for isRetryable(err) && clock.Sleep(ctx, retryInterval) {
		datacenters, err = b.listDatacenters(ctx)
	}
	if len(datacenters) == 0 || datacenters[0] == b.datacenter {
		return nil
	}
	return model.Invalid("consul.datacenter", "%q is not the Consul agent's datacenter %q, and a session cannot be created in another: "+
		"remove consul.datacenter, or set consul.address to an agent in %[1]q", b.datacenter, datacenters[0])
}

// listDatacenters returns the datacenters by round-trip time, so the agent's own is first.
// Unlike /v1/agent/self, the endpoint needs no ACL permission.
func (b *Backend) listDatacenters(ctx context.Context) (datacenters []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = b.client.Raw().Query("/v1/catalog/datacenters", &datacenters, new(api.QueryOptions).WithContext(ctx))
	return datacenters, err
}
