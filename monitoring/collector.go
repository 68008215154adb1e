package monitoring

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

var (
	buildDesc     = prometheus.NewDesc("regent_build_info", "Always 1. The label has the controller's version.", []string{"version"}, nil)
	leaderDesc    = prometheus.NewDesc("regent_leader", "1 while this controller holds the lock, else 0.", nil, nil)
	locationDesc  = prometheus.NewDesc("regent_location_healthy", "1 if the location has responded within health_expiry, else 0.", []string{"location"}, nil)
	instancesDesc = prometheus.NewDesc("regent_instances", "Instances in each state.", []string{"location", "family", "state"}, nil)
	standbysDesc  = prometheus.NewDesc("regent_standbys", "Live controllers other than the leader. Always 0 on the embedded store.", []string{"store"}, nil)
	readyDesc     = prometheus.NewDesc("regent_instance_ready_replicas", "Ready replicas of an instance that is starting, running, degraded or failed.",
		[]string{"location", "family", "name", "tenant"}, nil)
)

// Collector exports the leadership of every controller. Only the leader exports
// the other metrics, so that a sum over all controllers counts nothing twice.
type Collector struct {
	Health  Health
	Store   *store.Store
	Version string
	// CountStandbys is nil on the embedded store.
	CountStandbys func() int
	// LeaderOnly is collected only while the controller leads.
	LeaderOnly []prometheus.Collector
}

// Describe implements prometheus.Collector.
func (c Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{buildDesc, leaderDesc, locationDesc, instancesDesc, standbysDesc, readyDesc} {
		ch <- d
	}
	for _, inner := range c.LeaderOnly {
		inner.Describe(ch)
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(ch chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(buildDesc, 1, c.Version)
	leaderErr := c.Health.Leading()
	gauge(leaderDesc, oneIfNil(leaderErr))
	state := c.Store.CachedState()
	if leaderErr != nil || state == nil {
		return
	}
	for name, health := range c.Health.GetDriverHealth() {
		gauge(locationDesc, oneIfNil(c.Health.checkDriverHealth(name, health)), name)
	}
	if c.CountStandbys != nil {
		gauge(standbysDesc, c.CountStandbys(), "consul")
	} else {
		gauge(standbysDesc, 0, "embedded")
	}
	countsByGroup := map[instanceGroup]map[model.State]int{}
	for _, inst := range record.Instances.Scan(state, "") {
		g, status := instanceGroup{inst.Location, inst.Family}, record.GetStatus(state, inst)
		if countsByGroup[g] == nil {
			countsByGroup[g] = map[model.State]int{}
		}
		countsByGroup[g][status.State]++
		if slices.Contains(activeStates, status.State) {
			readyCount := lo.CountBy(status.Replicas, func(r model.ReplicaStatus) bool { return r.Ready })
			gauge(readyDesc, readyCount, inst.Location, inst.Family, inst.Name, inst.Tenant)
		}
	}
	for g, counts := range countsByGroup {
		// Zeros too, so that a series does not disappear when its last instance changes state.
		for _, s := range model.States() {
			gauge(instancesDesc, counts[s], g.location, g.family, string(s))
		}
	}
	for _, inner := range c.LeaderOnly {
		inner.Collect(ch)
	}
}

type instanceGroup struct{ location, family string }

// activeStates lists the states in which an instance is expected to have a ready replica.
var activeStates = []model.State{model.StateStarting, model.StateRunning, model.StateDegraded, model.StateFailed}

func oneIfNil(err error) int {
	if err != nil {
		return 0
	}
	return 1
}
