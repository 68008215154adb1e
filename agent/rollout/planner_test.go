package rollout

import (
	"fmt"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

func TestComputeNextStep(t *testing.T) {
	old, target := record.Pin{Family: 1}, record.Pin{Family: 2}
	inProgress := func(inFlight ...string) record.Rollout {
		return record.Rollout{Target: target, LastGoodPin: old, InFlight: inFlight}
	}
	halted := record.Rollout{Target: target, LastGoodPin: old, Failures: []string{"z"}, State: model.RolloutHalted}
	done := record.Rollout{Target: old, State: model.RolloutDone, Updated: 3}
	unverified := record.Rollout{Target: record.Pin{Family: 9}, LastGoodPin: old, State: model.RolloutDone, Skipped: 3}
	superseded := halted
	superseded.Target, superseded.InFlight = record.Pin{Family: 9}, []string{"b"}
	failedAtA := halted
	failedAtA.Target, failedAtA.Failures = record.Pin{Family: 9}, []string{"a"}

	for _, c := range []struct {
		name              string
		stored            record.Rollout
		policy            model.RolloutPolicy
		resumed           uint64
		hasLongerDeadline bool
		// classes are those of instances a, b, c and so on.
		classes []rolloutClass
		want    string
	}{
		{name: "one at a time", stored: done, classes: []rolloutClass{classEligible, classEligible}, want: "running monitored=a bulk= in_flight=a"},
		{name: "max_parallel at a time", stored: inProgress("a"), policy: model.RolloutPolicy{MaxParallel: 3},
			classes: []rolloutClass{classUpdating, classEligible, classEligible, classEligible}, want: "running monitored=bc bulk= in_flight=abc"},
		{name: "a finished one frees its slot", stored: inProgress("a"), classes: []rolloutClass{classUpdated, classEligible}, want: "running monitored=b bulk= in_flight=b"},
		{name: "an update with no restart needs no slot", stored: inProgress("a"), classes: []rolloutClass{classUpdating, classNoRestart}, want: "running monitored= bulk=b in_flight=a"},
		{name: "the stopped and manual wait for verification", stored: done, classes: []rolloutClass{classInactive, classUnmonitored, classEligible}, want: "running monitored=c bulk= in_flight=c"},
		{name: "and then move together", stored: inProgress("c"), classes: []rolloutClass{classInactive, classUnmonitored, classUpdated}, want: "running monitored= bulk=ab in_flight="},
		{name: "skipped instances delay nothing", stored: done, classes: []rolloutClass{classSkipped}, want: "done monitored= bulk= in_flight="},
		{name: "a change in progress is waited for", stored: done, classes: []rolloutClass{classChangeInProgress, classInactive}, want: "running monitored= bulk= in_flight="},
		{name: "a failure halts", stored: inProgress("a"), classes: []rolloutClass{classFailed, classEligible, classInactive, classNoRestart}, want: "halted monitored= bulk= in_flight="},
		{name: "so does a late one", stored: inProgress("b"), classes: []rolloutClass{classFailed, classUpdating, classEligible}, want: "halted monitored= bulk= in_flight=b"},
		{name: "unless it is allowed", stored: inProgress("a"), policy: model.RolloutPolicy{MaxFailures: 1},
			classes: []rolloutClass{classFailed, classEligible}, want: "running monitored=b bulk= in_flight=b"},
		{name: "a halt lasts", stored: halted, classes: []rolloutClass{classEligible}, want: "halted monitored= bulk= in_flight="},
		{name: "until it is resumed", stored: halted, resumed: 5, classes: []rolloutClass{classEligible}, want: "running monitored=a bulk= in_flight=a"},
		{name: "a fix goes first to what is in flight", stored: superseded, classes: []rolloutClass{classEligible, classChangeInProgress}, want: "running monitored=b bulk= in_flight=b"},
		{name: "a change that renders the same frees no slot", stored: superseded, classes: []rolloutClass{classEligible, classNoRestart}, want: "running monitored=b bulk= in_flight=b"},
		{name: "nor does it end a halt", stored: failedAtA, classes: []rolloutClass{classNoRestartFailing, classEligible}, want: "halted monitored= bulk= in_flight="},
		{name: "unless its deadline is longer", stored: failedAtA, hasLongerDeadline: true, classes: []rolloutClass{classNoRestartFailing, classEligible}, want: "running monitored=b bulk=a in_flight=b"},
		{name: "or it allows the failure", stored: failedAtA, policy: model.RolloutPolicy{MaxFailures: 1},
			classes: []rolloutClass{classNoRestartFailing, classEligible}, want: "running monitored=b bulk=a in_flight=b"},
		{name: "what reached no instance is not good", stored: unverified, want: "done monitored= bulk= in_flight="},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := stepInput{target: target, resumed: c.resumed, policy: c.policy, hasLongerDeadline: c.hasLongerDeadline, instanceCount: 10, batchSize: 8}
			for i, s := range c.classes {
				f.candidates = append(f.candidates, candidate{key: string(rune('a' + i)), class: s})
			}
			next := computeNextStep(f, c.stored)
			r := next.rollout
			got := fmt.Sprintf("%s monitored=%s bulk=%s in_flight=%s", r.State, strings.Join(next.monitored, ""), strings.Join(next.bulk, ""), strings.Join(r.InFlight, ""))
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if r.Target != target || r.LastGoodPin != old {
				t.Errorf("target %v and good %v, want %v and %v", r.Target, r.LastGoodPin, target, old)
			}
			if n := r.Updated + r.Updating + r.Waiting + r.Skipped + r.Failed; n != f.instanceCount {
				t.Errorf("%+v counts %d instances", r.RolloutStatus, n)
			}
		})
	}
}
