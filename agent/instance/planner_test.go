package instance

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/model"
)

const (
	running  = model.StateRunning
	starting = model.StateStarting
	failed   = model.StateFailed
	rolling  = model.PendingRolling
	reverted = model.PendingReverted
	held     = model.PendingHeld
)

type scenario struct {
	name string
	run  func(*plannerFixture)
	want outcome
}

func runScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			f := newPlannerFixture(t)
			s.run(f)
			f.expectOutcome(s.want)
		})
	}
}

func setManualUpdates(i *record.Instance) { i.Spec.Updates = model.UpdatesManual }

func TestLifecycle(t *testing.T) {
	runScenarios(t, []scenario{
		{"a new instance starts", func(f *plannerFixture) { f.reconcile() },
			outcome{"v1", 1, 1, starting, false, rolling, "starting", "starting"}},
		{"and settles once it is ready", func(f *plannerFixture) { f.startAndConverge() },
			outcome{"v1", 1, 1, running, true, "", "", "starting"}},
		{"a change that renders the same restarts nothing", func(f *plannerFixture) { f.startAndConverge().change("v1", 1) },
			outcome{"v1", 1, 1, running, true, "", "", "starting"}},
		{"scaling keeps the stamp", func(f *plannerFixture) { f.startAndConverge().change("v1", 3).converge() },
			outcome{"v1", 1, 3, running, true, "", "", "starting scaling"}},
		{"a restart is not running until the new replica is", func(f *plannerFixture) { f.startAndConverge().restart() },
			outcome{"v1", 2, 1, starting, false, "", "", "starting restarting"}},
		{"a stop waits for the replicas", func(f *plannerFixture) { f.startAndConverge().setActive(false) },
			outcome{"v1", 1, 0, model.StateStopping, false, rolling, "stopping", "starting stopping"}},
		{"a start runs what is expected now", func(f *plannerFixture) {
			f.startAndConverge().edit(setManualUpdates).setActive(false).converge().change("v2", 1).setActive(true).converge()
		}, outcome{"v2", 2, 1, running, true, "", "", "starting stopping starting"}},
		{"an idle instance is suspended", func(f *plannerFixture) { f.startAndConverge().isSuspended = true; f.reconcile().converge() },
			outcome{"v1", 1, 0, model.StateSuspended, true, "", "", "starting suspending"}},
		{"a first start that crash-loops has failed", func(f *plannerFixture) { f.reconcile().enterCrashLoop() },
			outcome{"v1", 1, 1, failed, true, "", "exit status 3", "starting"}},
		{"and recovers unaided", func(f *plannerFixture) { f.reconcile().enterCrashLoop().converge() },
			outcome{"v1", 1, 1, running, true, "", "", "starting"}},
		{"one replica of two down is degraded", func(f *plannerFixture) {
			f.setExpected("v1", 2).startAndConverge().observeReplicas(f.newReplica(driver.Ready), f.newReplica(driver.Starting))
		}, outcome{"v1", 1, 2, model.StateDegraded, true, "", "replica 1", "starting"}},
		{"the engine's reason for not placing it is shown", func(f *plannerFixture) {
			f.reconcile().observeReplicas().observed.Blocked = "no capacity"
			f.reconcile()
		},
			outcome{"v1", 1, 1, starting, false, rolling, "no capacity", "starting"}},
		{"an instance that does not render keeps running", func(f *plannerFixture) {
			f.startAndConverge().expected, f.renderError = nil, errors.New("no such value")
			f.reconcile()
		}, outcome{"v1", 1, 1, running, true, model.PendingInvalid, "no such value", "starting"}},
		{"a paused location is not changed", func(f *plannerFixture) { f.startAndConverge().isPaused = true; f.change("v2", 1) },
			outcome{"v1", 1, 1, running, true, model.PendingPaused, "paused", "starting"}},
		{"nor stopped", func(f *plannerFixture) { f.startAndConverge().isPaused = true; f.setActive(false) },
			outcome{"v1", 1, 1, running, true, model.PendingPaused, "paused", "starting"}},
		{"nothing starts on volumes that another workload has", func(f *plannerFixture) {
			f.volumeConflict = record.Reason{Code: model.ReasonVolumeInUse, Message: "orphan x"}
			f.reconcile()
		},
			outcome{"", 0, 0, model.StateStopped, true, held, "orphan x", ""}},
	})
}

func TestSafeChanges(t *testing.T) {
	runScenarios(t, []scenario{
		{"a change names its cause", func(f *plannerFixture) { f.startAndConverge().change("v2", 1) },
			outcome{"v2", 2, 1, starting, false, rolling, "command", "starting changing"}},
		{"a manual change waits", func(f *plannerFixture) { f.startAndConverge().edit(setManualUpdates).change("v2", 1) },
			outcome{"v1", 1, 1, running, true, model.PendingManual, "waits for a restart", "starting"}},
		{"but not its scaling", func(f *plannerFixture) { f.startAndConverge().edit(setManualUpdates).change("v2", 2).converge() },
			outcome{"v1", 1, 2, running, true, model.PendingManual, "waits for a restart", "starting scaling"}},
		{"until a restart", func(f *plannerFixture) {
			f.startAndConverge().edit(setManualUpdates).change("v2", 1).restart().converge()
		},
			outcome{"v2", 2, 1, running, true, "", "", "starting restarting"}},
		{"a crash loop is reverted to the old stamp", func(f *plannerFixture) { f.startAndConverge().change("v2", 1).enterCrashLoop().converge() },
			outcome{"v1", 1, 1, running, true, reverted, "exit status 3", "starting changing reverted"}},
		{"so is a change that misses its deadline", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).observeReplicas(f.newReplica(driver.Starting)).advanceClock(2 * time.Minute).converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "not ready within 2m", "starting changing reverted"}},
		{"or that the engine refuses", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).driverError = model.Invalid("ports", "in use")
			f.reconcile().converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "in use", "starting changing reverted"}},
		{"or that crash-loops soon after it was ready", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).converge().advanceClock(time.Minute).enterCrashLoop().converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "exit status 3", "starting changing reverted"}},
		{"but not long after", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).converge().advanceClock(time.Hour).enterCrashLoop()
		},
			outcome{"v2", 2, 1, failed, true, "", "exit status 3", "starting changing"}},
		{"nor if the family forbids it", func(f *plannerFixture) {
			f.policy.Revert = new(false)
			f.startAndConverge().change("v2", 1).enterCrashLoop()
		},
			outcome{"v2", 2, 1, failed, true, "", "exit status 3", "starting changing"}},
		{"an engine that errs is tried again", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).driverError = errConnectionRefused
			f.reconcile()
		},
			outcome{"v2", 2, 1, starting, false, rolling, "connection refused", "starting changing"}},
		{"an outage does not use up the deadline", func(f *plannerFixture) { f.startAndConverge().change("v2", 1).advanceClock(time.Hour).converge() },
			outcome{"v2", 2, 1, running, true, "", "", "starting changing"}},
		{"nor does a time with no leader, or a pause", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).observeReplicas(f.newReplica(driver.Starting))
			f.syncedAt = f.now.Add(time.Hour)
			f.advanceClock(time.Hour).isPaused = true
			f.advanceClock(time.Hour).isPaused = false
			f.reconcile().advanceClock(time.Minute)
		}, outcome{"v2", 2, 1, starting, false, "", "replica 0", "starting changing"}},
		{"but it runs again after them", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).observeReplicas(f.newReplica(driver.Starting)).isPaused = true
			f.reconcile().isPaused = false
			f.reconcile().advanceClock(2 * time.Minute).converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "not ready within 2m", "starting changing reverted"}},
		{"each replica has the whole deadline", func(f *plannerFixture) {
			old := f.setExpected("v1", 2).startAndConverge().newReplica(driver.Ready)
			f.change("v2", 2).observeReplicas(f.newReplica(driver.Starting), old).advanceClock(90 * time.Second)
			f.observeReplicas(f.newReplica(driver.Ready), f.newReplica(driver.Starting)).advanceClock(90 * time.Second).converge()
		}, outcome{"v2", 2, 2, running, true, "", "", "starting changing"}},
		{"an old replica's stop does not use up the deadline", func(f *plannerFixture) {
			f.expected.Workload.Stop.Timeout = model.Duration(10 * time.Minute)
			old := f.startAndConverge().newReplica(driver.Stopping)
			f.change("v2", 1).observeReplicas(old).advanceClock(9 * time.Minute).observeReplicas(f.newReplica(driver.Starting)).advanceClock(110 * time.Second).converge()
		}, outcome{"v2", 2, 1, running, true, "", "", "starting changing"}},
		{"unless it outlasts its timeout too", func(f *plannerFixture) {
			old := f.startAndConverge().newReplica(driver.Stopping)
			f.change("v2", 1).observeReplicas(old).advanceClock(2 * time.Minute).converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "not ready within 2m", "starting changing reverted"}},
		{"a revert keeps the number of replicas that was asked for", func(f *plannerFixture) {
			f.setExpected("v1", 3).startAndConverge().change("v2", 2).enterCrashLoop().converge()
		}, outcome{"v1", 1, 2, running, true, reverted, "exit status 3", "starting changing reverted"}},
		{"a store that is out of reach is no refusal", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).driverError = model.Errorf(model.CodeUnavailable, "no leader")
			f.reconcile()
		}, outcome{"v2", 2, 1, starting, false, rolling, "no leader", "starting changing"}},
		{"a reverted change is not tried again", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).enterCrashLoop().converge().change("v2", 1).setActive(false).converge().setActive(true).converge()
		}, outcome{"v1", 3, 1, running, true, reverted, "exit status 3", "starting changing reverted stopping starting"}},
		{"until a restart", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).enterCrashLoop().converge().restart().converge()
		},
			outcome{"v2", 3, 1, running, true, "", "", "starting changing reverted restarting"}},
		{"undoing it clears the reason and restarts nothing", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).enterCrashLoop().converge().change("v1", 1)
		}, outcome{"v1", 1, 1, running, true, "", "", "starting changing reverted"}},
		{"two bad changes in a row fall back on the good one", func(f *plannerFixture) {
			f.startAndConverge().change("v2", 1).observeReplicas(f.newReplica(driver.Starting)).change("v3", 1).enterCrashLoop().converge()
		}, outcome{"v1", 1, 1, running, true, reverted, "exit status 3", "starting changing changing reverted"}},
		{"a change undone halfway spares the other replicas", func(f *plannerFixture) { f.startAndConverge().change("v2", 1).change("v1", 1).converge() },
			outcome{"v1", 1, 1, running, true, "", "", "starting changing changing"}},
		{"with no check, being up for a moment proves nothing", func(f *plannerFixture) {
			f.startAndConverge().setExpected("v2", 1).expected.Workload.Check = nil
			f.reconcile().converge()
		}, outcome{"v2", 2, 1, starting, false, "", "", "starting changing"}},
	})
}

func TestRestoreDoesNotReplayThePast(t *testing.T) {
	withSecret := func(f *plannerFixture) *plannerFixture {
		f.inst.Adopted = f.inst.Revision
		f.expected.Workload.Secrets = map[string]string{"password": "new"}
		return f
	}
	runScenarios(t, []scenario{
		{"a newer workload is held", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v2", 1).advanceClock(time.Hour) },
			outcome{"v1", 1, 1, running, true, held, "newer than the stored record", "starting held"}},
		{"so are more replicas", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v1", 3) },
			outcome{"v1", 1, 1, running, true, held, "newer", "starting held"}},
		{"and one that the record has stopped", func(f *plannerFixture) {
			f.startAndConverge().setActive(false).converge().observeNewerDeployment("v1", 1)
		},
			outcome{"v1", 1, 0, running, true, held, "newer", "starting stopping held"}},
		{"and one that has been stopped since", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v1", 0) },
			outcome{"v1", 1, 1, model.StateStopped, true, held, "newer", "starting held"}},
		{"or is still stopping", func(f *plannerFixture) {
			f.startAndConverge().observed.Serial, f.observed.Replicas[0].Phase = 1000, driver.Stopping
			f.reconcile()
		}, outcome{"v1", 1, 1, failed, true, held, "replica 0", "starting held"}},
		{"the same workload is adopted", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v1", 1).converge() },
			outcome{"v1", 7, 1, running, true, "", "", "starting adopted"}},
		{"catching the record up restarts nothing", func(f *plannerFixture) {
			f.startAndConverge().observeNewerDeployment("v2", 1).change("v2", 1).converge()
		},
			outcome{"v2", 7, 1, running, true, "", "", "starting held adopted"}},
		{"a restart imposes the record", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v2", 1).restart().converge() },
			outcome{"v1", 8, 1, running, true, "", "", "starting held changing"}},
		{"and is carried out on the same workload too", func(f *plannerFixture) { f.startAndConverge().observeNewerDeployment("v1", 2).restart().converge() },
			outcome{"v1", 8, 1, running, true, "", "", "starting held adopted restarting"}},
		{"an orphan is adopted as it runs", func(f *plannerFixture) {
			f.inst.Adopted = f.inst.Revision
			f.observeNewerDeployment("v1", 1).converge()
		},
			outcome{"v1", 7, 1, running, true, "", "", "adopted"}},
		{"but held if its secrets are lost", func(f *plannerFixture) { withSecret(f).observeNewerDeployment("v0", 1) },
			outcome{"", 0, 0, running, true, held, "secrets", "held"}},
		{"until its owner acts", func(f *plannerFixture) { withSecret(f).observeNewerDeployment("v0", 1).restart().converge() },
			outcome{"v1", 8, 1, running, true, "", "", "held changing"}},
	})
}

func TestAReadyReplicaShowsItsLastExitReason(t *testing.T) {
	if s := newPlannerFixture(t).startAndConverge().status; s.Reason != "" || s.Replicas[0].Reason != "exit status 3" {
		t.Errorf("the status is %+v", s)
	}
}

func TestOutgoingReplicasKeepTheirReservationUntilTheyExit(t *testing.T) {
	resize := func(f *plannerFixture, version string, replicas int, memoryMB int64) *plannerFixture {
		f.setExpected(version, replicas).expected.Workload.Resources.MemoryMB = memoryMB
		return f.reconcile()
	}
	for name, shrink := range map[string]func(*plannerFixture){
		"stop":             func(f *plannerFixture) { f.setActive(false) },
		"scale down":       func(f *plannerFixture) { resize(f, "v1", 1, 500) },
		"smaller replicas": func(f *plannerFixture) { resize(f, "v2", 2, 10) },
		"two changes":      func(f *plannerFixture) { resize(resize(f, "v2", 2, 100), "v3", 2, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			// The replicas never become ready, so the plan has no fallback that describes them.
			f := resize(newPlannerFixture(t), "v1", 2, 500)
			stopping := f.newReplica(driver.Stopping)
			shrink(f.observeReplicas(f.newReplica(driver.Starting), f.newReplica(driver.Starting)))
			if got := f.observeReplicas(stopping, stopping).plan.Outgoing.MemoryMB; got != 1000 {
				t.Errorf("while the replicas stop, Outgoing is %d MB, expected 1000", got)
			}
			if got := f.converge().plan.Outgoing.MemoryMB; got != 0 {
				t.Errorf("after the replicas have exited, Outgoing is %d MB, expected 0", got)
			}
		})
	}
}

func TestPlanHasNoNewFieldInFormat1(t *testing.T) {
	f := newPlannerFixture(t)
	f.storeFormat, f.expected.Workload.Resources.MemoryMB = 1, 500
	if outgoing := f.startAndConverge().setActive(false).plan.Outgoing; outgoing != (model.Resources{}) {
		t.Errorf("Outgoing is %+v in a store of format 1", outgoing)
	}
}

func TestStatusKeepsCodeMessageAndOutputApart(t *testing.T) {
	f := newPlannerFixture(t).startAndConverge().change("v2", 1)
	crashed := f.newReplica(driver.Failed)
	crashed.Output, crashed.Endpoints = "first line\nlast line", map[string]string{"main": "host:1"}
	status := f.observeReplicas(crashed).status
	expected := record.Reason{Code: model.ReasonReplicaFailed, Message: "replica 0: exit status 3", Output: crashed.Output}
	require.Equal(t, expected, status.GetReason())
	require.Equal(t, crashed.Endpoints, status.Replicas[0].Endpoints)

	status = f.converge().status
	require.Equal(t, expected.Wrap(model.ReasonReverted, "the change was reverted"), status.GetReason())
	for _, format := range []int{1, 2} {
		stored := status.ToFormat(format)
		require.Equal(t, "the change was reverted: replica 0: exit status 3", stored.ToDocument(false).PendingReason)
		require.Equal(t, "the change was reverted: replica 0: exit status 3\nfirst line\nlast line", stored.ToDocument(true).Reason)
	}
	require.Empty(t, status.ToFormat(1).Output+string(status.ToFormat(1).ReasonCode))
}
