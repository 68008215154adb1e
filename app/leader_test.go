package app

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

// hangingDriver is an engine whose Apply never returns.
type hangingDriver struct {
	driver.Driver
	// calls receives the fencing token of each Apply.
	calls chan driver.FencingToken
	// unblock, if set, makes Apply ignore its context and block until the channel is closed.
	unblock chan struct{}
}

func (hangingDriver) ValidateWorkload(_, _ *model.Workload) error { return nil }

func (hangingDriver) Watch(ctx context.Context, _ driver.FencingToken, emit func(driver.Event)) error {
	for emit(driver.Event{Type: driver.EventSynced}); ; emit(driver.Event{Type: driver.EventHeartbeat}) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(driver.HeartbeatInterval):
		}
	}
}

func (d hangingDriver) Apply(ctx context.Context, f driver.FencingToken, _ driver.Deployment) error {
	d.calls <- f
	if d.unblock != nil {
		<-d.unblock
	}
	<-ctx.Done()
	return ctx.Err()
}

// openController opens a controller that has no listeners, and the location edge with the driver d.
func openController(t testing.TB, d driver.Driver) *controller {
	c := &controller{config: lo.Must(newFlags(t, "locations: []").Load()), log: zap.NewNop(), audit: zap.NewNop(), metrics: prometheus.NewRegistry()}
	for _, step := range []func() error{c.openDataDir, c.openKeys, c.openStore, c.openServices} {
		require.NoError(t, step())
	}
	set := newLocationSet()
	set.add(config.Location{Name: "edge", Host: &config.HostLocation{}}, d)
	c.activateLocations(set)
	return c
}

// startLeaderElection runs a controller's store and leader election, and creates one instance for d to start.
func startLeaderElection(t *testing.T, d hangingDriver) (c *controller, ended <-chan error) {
	c = openController(t, d)

	var running sync.WaitGroup
	result := make(chan error, 1)
	running.Go(func() { _ = c.store.Run(t.Context()) })
	running.Go(func() { result <- c.runLeaderElection(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		if err := c.close(); err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	admin := auth.Principal{Name: "admin", Role: model.RoleAdmin}
	lo.Must(c.registry.PutInstance(t.Context(), admin, &model.Instance{Location: "edge", Family: "hello", Name: "web"}, registry.Options{}))
	return c, result
}

func TestADriverCallHangsWhenTheLockIsLost(t *testing.T) {
	t.Run("and is cancelled, so the next term makes it again", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			d := hangingDriver{calls: make(chan driver.FencingToken, 8)}
			c, _ := startLeaderElection(t, d)
			first, start := <-d.calls, time.Now()
			require.NoError(t, c.lock.StepDown(t.Context()))
			if second := <-d.calls; second.Epoch <= first.Epoch || time.Since(start) > time.Second {
				t.Errorf("after epoch %d came %d, in %s", first.Epoch, second.Epoch, time.Since(start))
			}
			if c.Leading() != nil || c.Live() != nil {
				t.Errorf("got %v and %v", c.Leading(), c.Live())
			}
		})
	})

	t.Run("and cannot be cancelled, so the controller exits", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			d := hangingDriver{calls: make(chan driver.FencingToken, 8), unblock: make(chan struct{})}
			defer close(d.unblock)
			c, ended := startLeaderElection(t, d)
			<-d.calls
			start := time.Now()
			go func() { _ = c.lock.StepDown(t.Context()) }() // No successor comes.
			synctest.Wait()
			if cluster := lo.Must(c.lock.Cluster(t.Context())); c.Leading() == nil || cluster.Leader != "" {
				t.Error("the stuck term keeps the lock")
			}
			err := <-ended
			if err == nil || !strings.Contains(err.Error(), "did not stop") || time.Since(start) != termStopTimeout {
				t.Errorf("after %s the loop returned %v", time.Since(start), err)
			}
			if c.Live() == nil || len(d.calls) > 0 {
				t.Error("another term began beside the stuck one")
			}
		})
	})
}
