package metering

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

const (
	// minSampleDuration is the minimum duration of a profile's sample.
	minSampleDuration = 15 * time.Second
	profileDays       = 7
	// A series starts with initialStepSeconds per point, and doubles the step whenever it exceeds maxPoints.
	initialStepSeconds = 60
	maxPoints          = 168
	// Each round saves at least profilesPerRound profiles, and enough to save
	// every one within roundsPerCycle.
	profilesPerRound = 25
	roundsPerCycle   = 40
	profilesPerWrite = 5
	// maxPendingSamples limits an instance's unsaved samples while the store is unavailable.
	maxPendingSamples = 4 * roundsPerCycle
	bucketRatio       = 1.05
)

// sample is the busiest replica's mean CPU use and highest memory use over a duration.
type sample struct {
	end         time.Time
	duration    time.Duration
	cpuSeconds  float64
	memoryBytes int64
}

// sampler buffers an instance's samples until they are saved.
type sampler struct {
	key     string
	current sample
	pending []sample
}

func (r *usageRecorder) recordSample(key, id string, usage *instanceUsage, now time.Time, duration time.Duration) {
	if !usage.hasCPURate {
		return
	}
	if r.samplers[id] == nil {
		r.samplers[id] = &sampler{key: key}
	}
	s := r.samplers[id]
	s.current = sample{now, s.current.duration + duration, s.current.cpuSeconds + usage.maxCores*duration.Seconds(), max(s.current.memoryBytes, usage.maxMemoryBytes)}
	if s.current.duration >= minSampleDuration && len(s.pending) < maxPendingSamples {
		s.pending, s.current = append(s.pending, s.current), sample{}
	}
}

// selectDueSamplers returns, by instance id, copies of the samplers with the oldest pending samples.
func (r *usageRecorder) selectDueSamplers() map[string]sampler {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.samplers, func(_ string, s *sampler) bool {
		return len(s.pending) == 0 && time.Since(s.current.end) > maxSampleGap
	})
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(r.samplers)), func(id string) bool { return len(r.samplers[id].pending) == 0 })
	slices.SortFunc(ids, func(a, b string) int { return r.samplers[a].pending[0].end.Compare(r.samplers[b].pending[0].end) })
	due := map[string]sampler{}
	for _, id := range ids[:min(len(ids), max(profilesPerRound, len(r.samplers)/roundsPerCycle+1))] {
		due[id] = *r.samplers[id]
	}
	return due
}

func (r *usageRecorder) saveProfiles(ctx context.Context) error {
	due := r.selectDueSamplers()
	for ids := range slices.Chunk(slices.Collect(maps.Keys(due)), profilesPerWrite) {
		profiles := map[string]*record.Profile{}
		for _, id := range ids {
			p, err := r.cfg.loadProfile(ctx, id)
			if err != nil {
				return err
			}
			for _, s := range due[id].pending {
				addSample(p, s)
			}
			profiles[id] = p
		}
		err := r.term.Write(ctx, func(tx *store.Txn) error {
			for id, p := range profiles {
				// Deleting an instance deletes its profile, which must not be written again.
				if inst := record.Instances.Get(tx, due[id].key); inst != nil && inst.ID == id {
					record.Profiles.Put(tx, id, p)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		r.mu.Lock()
		for _, id := range ids {
			r.samplers[id].pending = slices.Clone(r.samplers[id].pending[len(due[id].pending):])
		}
		r.mu.Unlock()
	}
	return nil
}

// loadProfile returns the stored profile without the data older than profileDays, or an empty profile.
func (cfg Config) loadProfile(ctx context.Context, id string) (*record.Profile, error) {
	p, err := record.Profiles.Get(ctx, cfg.Store, id)
	if err != nil || p == nil {
		return &record.Profile{Step: initialStepSeconds}, err
	}
	oldest := time.Now().Truncate(day).Add(-(profileDays - 1) * day)
	p.Days = slices.DeleteFunc(p.Days, func(d record.ProfileDay) bool { return d.Day < formatDay(oldest) })
	p.Series = slices.DeleteFunc(p.Series, func(point record.ProfilePoint) bool { return point.Start < oldest.Unix() })
	return p, nil
}

func addSample(p *record.Profile, s sample) {
	if !s.end.After(p.Until) {
		return
	}
	p.Until = s.end.UTC()
	if len(p.Days) == 0 || p.Days[len(p.Days)-1].Day != formatDay(s.end) {
		p.Days = append(p.Days, record.ProfileDay{Day: formatDay(s.end)})
	}
	today, seconds := &p.Days[len(p.Days)-1], int64(math.Round(s.duration.Seconds()))
	millicores, kibibytes := int64(math.Round(1000*s.cpuSeconds/s.duration.Seconds())), s.memoryBytes>>10
	observeValue(&today.CPU, millicores, seconds)
	observeValue(&today.Memory, kibibytes, seconds)
	addPoint(p, record.ProfilePoint{Start: s.end.Unix(), Seconds: seconds, CPU: millicores * seconds, Memory: kibibytes * seconds})
	for len(p.Series) > maxPoints {
		points := p.Series
		p.Series, p.Step = nil, p.Step*2
		for _, point := range points {
			addPoint(p, point)
		}
	}
}

func addPoint(p *record.Profile, point record.ProfilePoint) {
	start := point.Start - point.Start%p.Step
	if len(p.Series) == 0 || p.Series[len(p.Series)-1].Start != start {
		p.Series = append(p.Series, record.ProfilePoint{Start: start})
	}
	last := &p.Series[len(p.Series)-1]
	last.Seconds, last.CPU, last.Memory = last.Seconds+point.Seconds, last.CPU+point.CPU, last.Memory+point.Memory
}

func observeValue(h *record.Histogram, value, seconds int64) {
	bucket := 0
	if value >= 1 {
		bucket = 1 + int(math.Log(float64(value))/math.Log(bucketRatio))
	}
	mergeHistogram(h, record.Histogram{Seconds: map[int]int64{bucket: seconds}, Peak: value})
}

func mergeHistogram(into *record.Histogram, h record.Histogram) {
	if into.Seconds == nil {
		into.Seconds = map[int]int64{}
	}
	for bucket, seconds := range h.Seconds {
		into.Seconds[bucket] += seconds
	}
	into.Peak = max(into.Peak, h.Peak)
}

func sumSeconds(h record.Histogram) (total int64) {
	for _, seconds := range h.Seconds {
		total += seconds
	}
	return total
}

// computeQuantile is accurate to within half a bucket, which is 2.5%.
func computeQuantile(h record.Histogram, q float64) float64 {
	remaining := q * float64(sumSeconds(h))
	for _, bucket := range slices.Sorted(maps.Keys(h.Seconds)) {
		if remaining -= float64(h.Seconds[bucket]); remaining <= 0 && bucket == 0 {
			return 0
		} else if remaining <= 0 {
			return min(math.Pow(bucketRatio, float64(bucket)-0.5), float64(h.Peak))
		}
	}
	return float64(h.Peak)
}
