// Package app loads the configs of the controller and of the host daemon, wires their
// components together and runs them. Only it imports the store back ends and the drivers.
package app

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/store"
)

// shutdownTimeout is how long API calls in flight may take to finish at shutdown.
const shutdownTimeout = 5 * time.Second

// Options holds the parameters of Serve.
type Options struct {
	Flags   config.ControllerFlags
	Version string
	// NewCluster abandons the cluster in the cluster id file. An empty store is initialised whatever the evidence of an earlier cluster.
	NewCluster bool
	// Announce publishes the API's URL and the path of the admin token to this user's client commands.
	Announce func(url, tokenFile string) (withdraw func(), err error)
}

// Serve runs a controller until ctx is cancelled, and leaves every instance running.
func Serve(ctx context.Context, o Options) (err error) {
	reloadSignals, stop := notifyReloadSignals()
	defer stop()
	cfg, err := o.Flags.Load()
	if err != nil {
		return err
	}
	c := &controller{config: cfg, options: o}
	defer func() {
		// Closing a driver would block on the call that prevents the term from stopping.
		if !errors.Is(err, errTermStuck) {
			err = errors.Join(err, c.close())
		}
	}()
	if err := c.open(); err != nil {
		return err
	}
	return c.run(ctx, reloadSignals)
}

// run serves the API and monitoring, and runs the leader election, until ctx is cancelled or a task fails.
func (c *controller) run(ctx context.Context, reloadSignals <-chan os.Signal) error {
	foreground, ctx := errgroup.WithContext(ctx)
	foreground.Go(func() error { return c.runLeaderElection(ctx) })
	foreground.Go(func() error { return c.api.Run(ctx) })
	foreground.Go(func() error { return c.apiServer.serve(ctx, c.api, shutdownTimeout) })
	foreground.Go(func() error { tuneGC(ctx); return nil })
	foreground.Go(func() error { c.announceEndpoint(ctx); return nil })
	foreground.Go(func() error { c.watchSettingsAndKey(ctx); return nil })
	foreground.Go(func() error { return c.watchClusterID(ctx) })
	foreground.Go(func() error { c.syncKeys(ctx); return nil })
	foreground.Go(func() error { c.manifests.Watch(ctx); return nil })
	foreground.Go(func() error { handleSignals(ctx, reloadSignals, c.handleReloadSignal); return nil })

	// The background tasks stop last: API calls in flight need the store, and
	// standbys treat a closed monitoring port as the leader's death.
	var background sync.WaitGroup
	backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer background.Wait()
	defer stopBackground()
	backgroundErrors := make(chan error, 2)
	background.Go(func() { backgroundErrors <- c.runStore(backgroundCtx) })
	background.Go(func() { backgroundErrors <- c.monitoringServer.serve(backgroundCtx, c.newMonitoringHandler(), 0) })
	background.Go(func() { c.lock.Run(backgroundCtx) })
	foreground.Go(func() error {
		select {
		case err := <-backgroundErrors:
			return err
		case <-ctx.Done():
			c.stopping.Store(true)
			c.log.Info("stopping; instances keep running")
			return nil
		}
	})
	return foreground.Wait()
}

// runStore checks consul.datacenter before it runs the store, so that no store is initialised in another datacenter.
func (c *controller) runStore(ctx context.Context) error {
	if c.consul != nil {
		if err := c.consul.CheckDatacenter(ctx, c.log.Named("store")); err != nil {
			return err
		}
	}
	return c.store.Run(ctx)
}

// announceEndpoint calls Options.Announce, and withdraws the announcement when ctx is cancelled. It
// first waits up to a second for the store to load, so that a command run right afterwards succeeds.
func (c *controller) announceEndpoint(ctx context.Context) {
	loadCtx, cancel := context.WithTimeout(ctx, time.Second)
	c.waitForState(loadCtx, func(*store.State) bool { return true })
	cancel()

	tokenFile := c.config.API.AdminTokenFile
	if withdraw, err := c.options.Announce(c.apiServer.getLocalURL(), tokenFile); err != nil {
		c.log.Info("client commands will need REGENT_ADDR and REGENT_TOKEN to find this controller", zap.Error(err))
	} else {
		defer withdraw()
	}
	c.log.Info("serving", zap.String("name", c.self.Name), zap.String("version", c.self.Version),
		zap.String("api", c.self.API), zap.String("monitoring", c.monitoringServer.getURL()), zap.String("admin_token_file", tokenFile))
	<-ctx.Done()
}
