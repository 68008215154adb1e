package metering

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

var (
	instanceLabels  = []string{"location", "family", "name", "tenant"}
	volumeLabels    = []string{"location", "family", "name", "tenant", "volume", "class"}
	collectorLabels = []string{"location", "collector"}

	memoryUsed        = newGauge("regent_instance_memory_bytes", "Memory that an instance's replicas use.", instanceLabels...)
	memoryReserved    = newGauge("regent_instance_memory_reserved_bytes", "Memory that an instance's replicas reserve.", instanceLabels...)
	cpuReserved       = newGauge("regent_instance_cpu_reserved_cores", "CPU that an instance's replicas reserve.", instanceLabels...)
	cpuUsed           = newCounter("regent_instance_cpu_seconds_total", "CPU time that an instance's replicas have used.", instanceLabels...)
	restarts          = newCounter("regent_instance_restarts_total", "Restarts of an instance's replicas after a crash.", instanceLabels...)
	volumeUsed        = newGauge("regent_volume_used_bytes", "Space that a volume takes, over all replicas.", volumeLabels...)
	volumeSize        = newGauge("regent_volume_size_bytes", "Size of a volume, over all replicas.", volumeLabels...)
	rolloutHalted     = newGauge("regent_rollout_halted", "1 if a family's rollout is halted.", "family")
	orphans           = newGauge("regent_orphans", "Workloads of this cluster that have no instance.", "location")
	collectorUp       = newGauge("regent_collector_up", "1 if a collector's last call to its engine succeeded.", collectorLabels...)
	collectorDuration = newGauge("regent_collector_duration_seconds", "Time that a collector's last call took.", collectorLabels...)
	collectorAge      = newGauge("regent_collector_age_seconds", "Age of a collector's last successful measurement.", collectorLabels...)

	allMetrics = []metric{
		memoryUsed, memoryReserved, cpuReserved, cpuUsed, restarts, volumeUsed, volumeSize,
		rolloutHalted, orphans, collectorUp, collectorDuration, collectorAge,
	}
)

type metric struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

func newGauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func newCounter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

type metricSink chan<- prometheus.Metric

func (out metricSink) add(m metric, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(m.desc, m.valueType, value, labels...)
}

func (out metricSink) addBool(m metric, value bool, labels ...string) {
	if value {
		out.add(m, 1, labels...)
	} else {
		out.add(m, 0, labels...)
	}
}

// Describe implements prometheus.Collector.
func (*Service) Describe(ch chan<- *prometheus.Desc) {
	for _, m := range allMetrics {
		ch <- m.desc
	}
}

// Collect implements prometheus.Collector. It reads only memory. Only the leader
// exports metrics, so a sum over all controllers counts nothing twice.
func (s *Service) Collect(ch chan<- prometheus.Metric) {
	if recorder := s.recorder.Load(); recorder == nil || !recorder.term.Held() {
		return
	}
	out, state := metricSink(ch), s.cfg.Store.CachedState()
	usageByLocation, volumes := map[string]map[string]*instanceUsage{}, map[string]volumeBytes{}
	for name, cached := range s.syncLocationCaches() {
		usage, v := cached.usage.getCached(), cached.volumes.getCached()
		usageByLocation[name], volumes[name] = usage.value, v.value
		out.addCollectorMetrics(usage.fetchResult, usage.fetchedAt, name, "usage")
		out.addCollectorMetrics(v.fetchResult, v.fetchedAt, name, "volumes")
	}
	for key := range record.Plans.Keys(state, "") {
		if r := getReservation(state, key); r.instance != nil {
			out.addInstanceMetrics(state, r, usageByLocation[r.ref.Location][r.instance.ID])
			out.addVolumeMetrics(r, volumes[r.ref.Location])
		}
	}
	for name, f := range record.Families.Scan(state, "") {
		out.addBool(rolloutHalted, record.GetRolloutStatus(state, f).State == model.RolloutHalted, name)
	}
	counts := map[string]float64{}
	for name := range s.cfg.Drivers() {
		counts[name] = 0
	}
	for _, o := range record.Orphans.Scan(state, "") {
		counts[o.Location]++
	}
	for location, n := range counts {
		out.add(orphans, n, location)
	}
}

func (out metricSink) addCollectorMetrics(last fetchResult, fetchedAt time.Time, labels ...string) {
	if !last.endedAt.IsZero() {
		out.addBool(collectorUp, !last.failed, labels...)
		out.add(collectorDuration, last.duration.Seconds(), labels...)
	}
	if !fetchedAt.IsZero() {
		out.add(collectorAge, time.Since(fetchedAt).Seconds(), labels...)
	}
}

func (out metricSink) addInstanceMetrics(v store.View, r reservation, usage *instanceUsage) {
	if r.workload == nil {
		return
	}
	labels, reserved := []string{r.ref.Location, r.ref.Family, r.ref.Name, r.ref.Tenant}, r.computeResources()
	out.add(memoryReserved, float64(reserved.MemoryMB)*mebibyte, labels...)
	out.add(cpuReserved, reserved.CPU, labels...)
	restartCount := 0
	for _, replica := range record.GetStatus(v, r.instance).Replicas {
		restartCount += replica.Restarts
	}
	out.add(restarts, float64(restartCount), labels...)
	if usage != nil {
		out.add(memoryUsed, float64(usage.memoryBytes), labels...)
		out.add(cpuUsed, usage.cpuSeconds, labels...)
	}
}

func (out metricSink) addVolumeMetrics(r reservation, used volumeBytes) {
	for name, v := range r.volumes() {
		labels := []string{r.ref.Location, r.ref.Family, r.ref.Name, r.ref.Tenant, name, string(v.Class)}
		out.add(volumeSize, float64(computeVolumeSizeMB(v))*mebibyte, labels...)
		if bytes, ok := used[driver.VolumeID{Storage: r.storage.ID, Name: name}]; ok {
			out.add(volumeUsed, float64(bytes), labels...)
		}
	}
}
