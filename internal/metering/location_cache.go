package metering

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

const (
	// maxCacheAge is the age above which a request refreshes a cache entry.
	maxCacheAge = 2 * time.Second
	// The leader's sampling intervals. A slow fetch extends them by fetchIntervalFactor.
	usageInterval  = 5 * time.Second
	volumeInterval = 10 * time.Second

	usageTimeout  = time.Minute
	volumeTimeout = 10 * time.Minute
	// maxSampleGap is the longest time between two samples from which a rate is computed.
	maxSampleGap = 3 * usageTimeout
)

type volumeBytes map[driver.VolumeID]int64

// locationCache holds the cached measurements of one location.
type locationCache struct {
	name    string
	service *Service
	nodes   cache[[]model.Node]
	usage   cache[map[string]*instanceUsage]
	volumes cache[volumeBytes]
}

func newLocationCache(service *Service, name string) *locationCache {
	c := &locationCache{name: name, service: service}
	newLogger := func(collector string) *zap.Logger {
		return service.cfg.Log.With(zap.String("location", name), zap.String("collector", collector))
	}
	c.nodes = cache[[]model.Node]{fetch: c.fetchNodes, timeout: usageTimeout, log: newLogger("nodes")}
	c.usage = cache[map[string]*instanceUsage]{fetch: c.fetchUsage, timeout: usageTimeout, log: newLogger("usage")}
	c.volumes = cache[volumeBytes]{fetch: c.fetchVolumes, timeout: volumeTimeout, log: newLogger("volumes")}
	return c
}

// getUsageProvider looks the driver up for each call, since a reload may replace it.
func (c *locationCache) getUsageProvider() (provider driver.UsageProvider, cluster string, err error) {
	provider, ok := c.service.cfg.Drivers()[c.name].(driver.UsageProvider)
	if !ok {
		return nil, "", fmt.Errorf("location %s is no longer configured", c.name)
	}
	if state := c.service.cfg.Store.CachedState(); state != nil {
		cluster = state.Cluster()
	}
	return provider, cluster, nil
}

func (c *locationCache) fetchNodes(ctx context.Context, _ cacheEntry[[]model.Node]) ([]model.Node, error) {
	provider, _, err := c.getUsageProvider()
	if err != nil {
		return nil, err
	}
	return provider.Nodes(ctx)
}

func (c *locationCache) fetchUsage(ctx context.Context, last cacheEntry[map[string]*instanceUsage]) (map[string]*instanceUsage, error) {
	provider, cluster, err := c.getUsageProvider()
	if err != nil {
		return nil, err
	}
	samples, err := provider.Usage(ctx, cluster)
	if err != nil {
		return nil, err
	}
	usageByID := aggregateUsage(last.value, samples, time.Now())
	if recorder := c.service.getRecorderSince(last.fetchedAt); recorder != nil {
		recorder.recordUsage(c.name, usageByID, time.Since(last.fetchedAt))
	}
	return usageByID, nil
}

func (c *locationCache) fetchVolumes(ctx context.Context, last cacheEntry[volumeBytes]) (volumeBytes, error) {
	provider, cluster, err := c.getUsageProvider()
	if err != nil {
		return nil, err
	}
	samples, err := provider.VolumeUsage(ctx, cluster)
	if err != nil {
		return nil, err
	}
	used := make(volumeBytes, len(samples))
	for _, v := range samples {
		used[v.VolumeID] += v.UsedBytes
	}
	if recorder := c.service.getRecorderSince(last.fetchedAt); recorder != nil {
		recorder.recordVolumeUsage(c.name, last.value, time.Since(last.fetchedAt))
	}
	return used, nil
}

// waitForCPURates takes a second sample if the first yields no recent CPU rate, as
// on a controller whose cache was idle.
func (c *locationCache) waitForCPURates(ctx context.Context) {
	entry := c.usage.getOrRefresh(ctx, maxCacheAge)
	hasRecentRates := entry.interval <= 3*usageInterval
	for _, u := range entry.value {
		hasRecentRates = hasRecentRates && u.hasCPURate
	}
	delay := max(fetchWaitTimeout/2, entry.duration*fetchIntervalFactor)
	if hasRecentRates || entry.failed || delay > maxCacheAge || time.Since(entry.fetchedAt) > maxCacheAge {
		return
	}
	select {
	case <-time.After(delay - time.Since(entry.fetchedAt)):
		c.usage.getOrRefresh(ctx, delay)
	case <-ctx.Done():
	}
}

func (c *locationCache) fillLiveUsage(row *model.LiveUsage, r reservation) {
	usage := c.usage.getCached()
	if u := usage.value[r.instance.ID]; u != nil {
		row.MemoryBytes, row.MeasuredAt = new(u.memoryBytes), usage.fetchedAt.UTC()
		if u.hasCPURate {
			row.CPU = new(u.cores)
		}
	}
	if bytes, ok := r.sumUsedDiskBytes(c.volumes.getCached().value); ok {
		row.DiskBytes = &bytes
	}
}
