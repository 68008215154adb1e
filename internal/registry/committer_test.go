package registry_test

import (
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/samber/lo"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

type validatorFunc func()

func (check validatorFunc) ValidateWorkload(_, _ *model.Workload) error {
	check()
	return nil
}

// hookValidation calls hook in each validation of an instance, and fails the test if that runs in the committer.
func (f *fixture) hookValidation(hook func()) {
	f.registry.SetLocations([]registry.Location{{Name: "edge", Engine: model.EngineHost, Driver: validatorFunc(func() {
		if strings.Contains(string(debug.Stack()), "store.(*Txn).run") {
			f.Error("an instance was validated inside the committer")
			return
		}
		hook()
	})}})
}

// setLabel changes an instance as another controller would.
func (f *fixture) setLabel(name, value string) {
	f.writeAsLeader(func(tx *store.Txn) {
		inst := *record.Instances.Get(tx, newRef(name).Key())
		inst.Spec.Labels = map[string]string{"other": value}
		record.Instances.Put(tx, inst.Key(), &inst)
	})
}

func TestStaleWriteIsRevalidatedOutsideTheCommitter(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	var validationCount atomic.Int64
	f.hookValidation(func() {
		if count := validationCount.Add(1); count <= 20 {
			f.setLabel("a", fmt.Sprint(count))
		}
	})
	labels := lo.Must(f.patchInstance("a", "labels: {own: x}")).Document.Labels
	assertEqual(t, "the labels", fmt.Sprint(labels), "map[other:20 own:x]")
}

func TestPlanProgressDoesNotInvalidateAPendingWrite(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	f.simulateStart("a")
	var validationCount atomic.Int64
	f.hookValidation(func() {
		if validationCount.Add(1) > 1 {
			return
		}
		f.writeAsLeader(func(tx *store.Txn) {
			plan := *record.Plans.Get(tx, newRef("a").Key())
			plan.Serial++
			record.Plans.Put(tx, newRef("a").Key(), &plan)
		})
	})
	lo.Must(f.patchInstance("a", "options: {note: x}"))
	assertEqual(t, "the validation count", validationCount.Load(), 1)
}

func TestConcurrentPatchesAreEachValidatedOnce(t *testing.T) {
	const writerCount = 40
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	var validationCount atomic.Int64
	f.hookValidation(func() { validationCount.Add(1) })
	var writers sync.WaitGroup
	for i := range writerCount {
		writers.Go(func() { lo.Must(f.patchInstance("a", fmt.Sprintf("labels: {k%d: x}", i))) })
	}
	writers.Wait()
	assertEqual(t, "the label count", len(f.getRecord("a").Spec.Labels), writerCount)
	assertEqual(t, "the validation count", validationCount.Load(), writerCount)
}

func TestFamilyWriteIsNotStarvedByInstanceWrites(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	var validationCount atomic.Int64
	f.hookValidation(func() { f.setLabel("a", fmt.Sprint(validationCount.Add(1))) })
	assertEqual(t, "the action", lo.Must(f.putFamily(editFamily("cpu: 0.1", "cpu: 0.2"), noOptions)).Action, model.ActionUpdate)
}

func TestPatchFollowsRFC7386(t *testing.T) {
	f := newFixture(t)
	lo.Must(f.putFamily(editFamily("  note:", "  free: {type: object, default: {}}\n  note:"), noOptions))
	lo.Must(f.putInstance("a", "options: {free: {keep: 9007199254740993, drop: 1, scalar: 1, list: [1, 2], nested: {a: 1, b: 2}}}"))
	result := lo.Must(f.patchInstance("a", "options: {free: {drop: null, scalar: {a: 1, b: null}, list: [3], nested: {a: null, c: 3}}}"))
	assertEqual(t, "options.free", string(result.Document.Options["free"]), `{"keep":9007199254740993,"list":[3],"nested":{"b":2,"c":3},"scalar":{"a":1}}`)
}
