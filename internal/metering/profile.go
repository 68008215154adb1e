package metering

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

// minObservedDuration is how long an instance must have run for a verdict.
const minObservedDuration = 15 * time.Minute

// sizingPolicy has the parameters of the verdict and the recommendation for one resource.
type sizingPolicy struct {
	name string
	// histogramScale is the number of histogram units in one reservation unit.
	histogramScale float64
	// step is the granularity of a recommendation.
	step   float64
	target model.Range
	// isHardLimit is true if a single peak beyond the limit kills the replica.
	isHardLimit bool
}

var (
	cpuPolicy    = sizingPolicy{name: "CPU", histogramScale: 1000, step: 0.05, target: model.Range{Min: 0.1, Max: 0.8}}
	memoryPolicy = sizingPolicy{name: "memory", histogramScale: 1024, step: 16, target: model.Range{Min: 0.3, Max: 0.85}, isHardLimit: true}
)

// Profile returns an instance's recent usage, with a verdict on its size and a recommendation.
func (s *Service) Profile(ctx context.Context, ref model.Ref) (*model.Profile, error) {
	state, err := s.cfg.Store.ReadLinearizable(ctx)
	if err != nil {
		return nil, err
	}
	inst := record.Instances.Get(state, ref.Key())
	if inst == nil {
		return nil, model.Errorf(model.CodeNotFound, "instance %s does not exist", ref)
	}
	stored, err := s.cfg.loadProfile(ctx, inst.ID)
	if err != nil {
		return nil, err
	}
	var reserved model.Resources
	if plan := record.Plans.Get(state, ref.Key()); plan != nil && plan.Target != nil {
		reserved = plan.Target.Workload.Resources
	}
	var targets model.ProfileTargets
	if f := record.FamilyRevisions.Get(state, record.RevisionKey(ref.Family, inst.Pin.Family)); f != nil {
		targets = f.Profile
	}
	return computeProfile(stored, reserved, targets), nil
}

func computeProfile(stored *record.Profile, reserved model.Resources, targets model.ProfileTargets) *model.Profile {
	var cpu, memory record.Histogram
	for _, d := range stored.Days {
		mergeHistogram(&cpu, d.CPU)
		mergeHistogram(&memory, d.Memory)
	}
	observed := time.Duration(sumSeconds(cpu)) * time.Second
	p := &model.Profile{
		Verdict: model.VerdictUnknown, Reason: fmt.Sprintf("a verdict needs %.0f minutes of measurements", minObservedDuration.Minutes()),
		Observed: model.Duration(observed), Reserved: reserved, Series: make([]model.ProfilePoint, len(stored.Series)),
	}
	for i, point := range stored.Series {
		seconds := float64(point.Seconds)
		p.Series[i] = model.ProfilePoint{
			Time: time.Unix(point.Start, 0).UTC(),
			CPU:  cpuPolicy.toReservationUnits(float64(point.CPU) / seconds), MemoryMB: memoryPolicy.toReservationUnits(float64(point.Memory) / seconds),
		}
	}
	if observed == 0 {
		return p
	}
	p.CPU, p.MemoryMB = cpuPolicy.computeDistribution(cpu, targets.CPU), memoryPolicy.computeDistribution(memory, targets.Memory)
	if observed < minObservedDuration || reserved == (model.Resources{}) {
		return p
	}
	cores, cpuReason := cpuPolicy.recommendSize(p.CPU, reserved.CPU)
	mb, memoryReason := memoryPolicy.recommendSize(p.MemoryMB, float64(reserved.MemoryMB))
	p.Recommended, p.Reason = &model.Resources{CPU: cores, MemoryMB: int64(mb)}, strings.Join([]string{cpuReason, memoryReason}, "; ")
	p.Verdict = model.VerdictGood
	for _, worse := range []model.Verdict{model.VerdictOversized, model.VerdictStarved} {
		if p.CPU.Verdict == worse || p.MemoryMB.Verdict == worse {
			p.Verdict = worse
		}
	}
	return p
}

func (r sizingPolicy) toReservationUnits(stored float64) float64 {
	return math.Round(stored/r.histogramScale*1000) / 1000
}

func (r sizingPolicy) computeDistribution(h record.Histogram, target *model.Range) *model.Distribution {
	return &model.Distribution{
		Median: r.toReservationUnits(computeQuantile(h, 0.5)), P95: r.toReservationUnits(computeQuantile(h, 0.95)), Peak: r.toReservationUnits(float64(h.Peak)),
		Verdict: model.VerdictUnknown, Target: *cmp.Or(target, &r.target),
	}
}

// recommendSize sets d's verdict, and returns the size that would put P95 in the middle of its target.
func (r sizingPolicy) recommendSize(d *model.Distribution, reserved float64) (size float64, reason string) {
	size = d.P95 / ((d.Target.Min + d.Target.Max) / 2)
	if r.isHardLimit {
		size = max(size, d.Peak/d.Target.Max)
	}
	size = math.Round(max(1, math.Ceil(size/r.step))*r.step*100) / 100
	utilization := d.P95 / reserved
	switch {
	case utilization > d.Target.Max:
		d.Verdict = model.VerdictStarved
	case utilization < d.Target.Min && size < reserved:
		d.Verdict = model.VerdictOversized
	default:
		d.Verdict, size = model.VerdictGood, reserved
	}
	return size, fmt.Sprintf("%s p95 is %.0f%% of the reservation, against a target of %.0f%% to %.0f%%", r.name, 100*utilization, 100*d.Target.Min, 100*d.Target.Max)
}
