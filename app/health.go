package app

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5/middleware"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/monitoring"
)

func (c *controller) newHealthChecker() monitoring.Health {
	return monitoring.Health{Controller: c, Expiry: time.Duration(c.config.Monitoring.HealthExpiry)}
}

func (c *controller) newMonitoringHandler() http.Handler {
	router := monitoring.Handler(c.newHealthChecker(), c.metrics)
	router.Handle(store.LivenessPath, c.lock)
	if c.config.Monitoring.Profiling {
		router.Mount("/debug", middleware.Profiler())
	}
	return router
}

// Live implements monitoring.Controller.
func (c *controller) Live() error {
	if c.electionExited.Load() {
		return errors.New("leader election loop has exited")
	}
	return nil
}

// Ready implements monitoring.Controller. It makes a linearizable read, as the API does.
func (c *controller) Ready(ctx context.Context) error {
	if c.stopping.Load() {
		return errors.New("this controller is shutting down")
	}
	if err := c.store.Err(); err != nil {
		return err
	}
	state, err := c.store.ReadLinearizable(ctx)
	if err != nil {
		return err
	}
	return c.checkState(state)
}

// Leading implements monitoring.Controller. It checks the lease, which expires even while the process is frozen.
func (c *controller) Leading() error {
	switch t := c.term.Load(); {
	case t == nil:
		return errors.New("this controller does not hold the lock")
	case !t.Held():
		return errors.New("this controller's leader lease has expired")
	}
	return nil
}

// GetDriverHealth implements monitoring.Controller.
func (c *controller) GetDriverHealth() map[string]monitoring.DriverHealth {
	byLocation, t := map[string]monitoring.DriverHealth{}, c.term.Load()
	for _, name := range c.locations.current.Load().names {
		var last monitoring.DriverHealth
		if t != nil {
			last.At, last.Err = t.agents.GetDriverHealth(name).GetLastEvent()
		}
		byLocation[name] = last
	}
	return byLocation
}

// LocationName implements monitoring.Controller.
func (c *controller) LocationName(nameOrAlias string) (string, bool) {
	return c.registry.LocationName(nameOrAlias)
}
