package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/model"
)

// A controller drops the fields that it does not know when it rewrites a record, so a format's new fields are
// written only after the head has that format. The upgrade is a commit. Every commit swaps a head that its
// controller has parsed, so an older controller cannot write after it, whether it was registered or not.

const (
	// Format is the highest format that this release reads and writes. Format 2 is format 1 with more fields and tables.
	Format = 2
	// FormatKey is among the keys from Store.WaitForChange and ListChangedKeys when View.Format differs. No table matches it.
	FormatKey = "#format"

	// oldestFormat is that of release 0.1.0, whose controllers report none.
	oldestFormat = 1

	formatPollInterval = 500 * time.Millisecond
	// restartGracePolls is how long an older controller that has deregistered still blocks the upgrade: 30 s. It
	// counts successful polls, so the time of a Consul outage or of a pause of this process is excluded.
	restartGracePolls = 60
)

// RequireFormat fails with CodeConflict, naming the controllers to upgrade, unless v has at least the given
// format. feature is the subject of the message, such as "a snapshot schedule".
func RequireFormat(v View, format int, feature string) error {
	if v.Format() >= format {
		return nil
	}
	return newFormatError(feature, format, v.getStore().getFormatBlockers())
}

func newFormatError(feature string, format int, blockers []string) error {
	if len(blockers) == 0 {
		return model.Errorf(model.CodeConflict, "%s requires store format %d, which is set once no older controller has been registered for %s; try again then",
			feature, format, restartGracePolls*formatPollInterval)
	}
	return model.Errorf(model.CodeConflict, "%s requires store format %d; first upgrade these controllers: %s", feature, format, strings.Join(blockers, ", "))
}

// listOlderControllers returns the names of the controllers that cannot read Format.
func listOlderControllers(controllers []model.Controller) (names []string) {
	for _, c := range controllers {
		if c.MaxStoreFormat < Format {
			names = append(names, c.Name)
		}
	}
	return names
}

// getFormatBlockers returns the older controllers of the latest poll, merged with registered, sorted by name.
func (s *Store) getFormatBlockers(registered ...string) []string {
	if polled := s.formatBlockers.Load(); polled != nil {
		registered = slices.Concat(registered, *polled)
	}
	return slices.Compact(slices.Sorted(slices.Values(registered)))
}

// listControllers returns the registered controllers, or none if the back end is not shared.
func (s *Store) listControllers(ctx context.Context) ([]model.Controller, error) {
	if s.cluster == nil {
		return nil, nil
	}
	cluster, err := s.cluster(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.Controllers, nil
}

// chooseFormat returns the format for a store that has no head, and the older controllers that keep it below Format.
func (s *Store) chooseFormat(ctx context.Context) (format int, blockers []string, err error) {
	controllers, err := s.listControllers(ctx)
	if blockers = s.getFormatBlockers(listOlderControllers(controllers)...); len(blockers) > 0 {
		return oldestFormat, blockers, err
	}
	return Format, nil, err
}

// formatGate decides from successive lists of the registered controllers when the format may be upgraded.
type formatGate struct {
	// remainingPolls holds, by the name of an older controller, how many more polls it blocks the upgrade.
	remainingPolls map[string]int
	// startupPolls does the same for a controller that deregistered before the first poll. Observing any
	// older controller ends it, so that a rolling upgrade completes as soon as the last one is replaced.
	startupPolls int
}

func (g *formatGate) observe(controllers []model.Controller) (blockers []string, open bool) {
	g.startupPolls--
	for name := range g.remainingPolls {
		g.remainingPolls[name]--
	}
	for _, c := range controllers {
		delete(g.remainingPolls, c.Name)
	}
	for _, name := range listOlderControllers(controllers) {
		g.remainingPolls[name], g.startupPolls = restartGracePolls, 0
	}
	maps.DeleteFunc(g.remainingPolls, func(_ string, polls int) bool { return polls <= 0 })
	return slices.Sorted(maps.Keys(g.remainingPolls)), len(g.remainingPolls) == 0 && g.startupPolls <= 0
}

// runFormatUpgrades upgrades the format whenever it is below Format, as it is again after an old Consul snapshot.
func (s *Store) runFormatUpgrades(ctx context.Context) {
	for ctx.Err() == nil {
		if state := s.CachedState(); state != nil && state.Format() < Format {
			s.upgradeFormat(ctx)
		} else if _, _, err := s.WaitForChange(ctx, state); err != nil {
			return
		}
	}
}

// upgradeFormat polls the registered controllers until the store has Format or ctx ends.
func (s *Store) upgradeFormat(ctx context.Context) {
	defer s.formatBlockers.Store(nil)
	gate := formatGate{remainingPolls: map[string]int{}}
	if s.cluster != nil {
		gate.startupPolls = restartGracePolls
	}
	for s.CachedState().Format() < Format {
		if controllers, err := s.listControllers(ctx); err == nil {
			blockers, open := gate.observe(controllers)
			s.formatBlockers.Store(&blockers)
			if open && s.submitWrite(ctx, &writeRequest{internal: true, fn: setLatestFormat}) == nil {
				s.log.Info("upgraded the store format; controllers of older releases can no longer open the store", zap.Int("format", Format))
				return
			}
		}
		if !clock.Sleep(ctx, formatPollInterval) {
			return
		}
	}
}

func setLatestFormat(tx *Txn) error {
	tx.head.Format, tx.forceCommit = Format, tx.head.Format < Format
	return nil
}
