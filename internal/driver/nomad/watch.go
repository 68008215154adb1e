package nomad

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/regent-cp/regent/internal/clock"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// watch is the state of one call of Watch. Only its event loop accesses the fields: background goroutines
// send it functions to run, through post.
type watch struct {
	*Driver
	token driver.FencingToken
	// emit may also be called from outside the loop.
	emit func(driver.Event)

	deployments map[string]*deployment
	// dirty has the jobs to reconcile now, and pollSet those to reconcile every second.
	dirty, pollSet map[string]bool
	synced         bool
	// Up to these indexes, events are older than the last listing.
	allocationIndex, jobIndex uint64
	secrets                   storedSecrets

	results          chan func() error
	background       sync.WaitGroup
	checkReadLimiter *rate.Limiter
	// unreadyProbeCount counts the probes that wait for a replica to become ready.
	unreadyProbeCount atomic.Int64
}

// Watch implements driver.Driver. It also carries out rolling updates.
func (d *Driver) Watch(ctx context.Context, f driver.FencingToken, emit func(driver.Event)) error {
	var emitting sync.Mutex
	w := &watch{
		Driver: d, token: f,
		emit: func(e driver.Event) {
			emitting.Lock()
			defer emitting.Unlock()
			emit(e)
		},
		deployments: map[string]*deployment{}, dirty: map[string]bool{}, pollSet: map[string]bool{},
		results:          make(chan func() error, 4096),
		checkReadLimiter: rate.NewLimiter(checkReadsPerSecond, checkReadsPerSecond),
	}
	ctx, cancel := context.WithCancel(ctx)
	defer w.background.Wait()
	defer cancel()
	if err := w.ping(ctx); err != nil {
		return err
	}
	w.background.Go(func() { w.runHeartbeat(ctx) })
	if err := w.resync(ctx); err != nil {
		return err
	}
	w.background.Go(func() { w.watchSecrets(ctx) })
	for {
		w.publishDirty(ctx)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-w.results:
			err := result()
			for n := len(w.results); n > 0 && err == nil; n-- {
				err = (<-w.results)()
			}
			if err != nil {
				return err
			}
		}
	}
}

// post sends result to the event loop. If result returns an error, the watch ends.
func (w *watch) post(ctx context.Context, result func() error) {
	select {
	case w.results <- result:
	case <-ctx.Done():
	}
}

// ping needs Nomad's leader, unlike the event stream, which a server serves even when cut off.
func (w *watch) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return w.checkEpoch(ctx, w.token)
}

// runHeartbeat emits from outside the event loop, which a large listing blocks.
func (w *watch) runHeartbeat(ctx context.Context) {
	for clock.Sleep(ctx, driver.HeartbeatInterval/2) {
		err := w.ping(ctx)
		if err == nil {
			w.emit(driver.Event{Type: driver.EventHeartbeat})
		}
		w.post(ctx, func() error {
			maps.Copy(w.dirty, w.pollSet)
			return err
		})
	}
}

// watchSecrets uses a blocking query, since the event stream has no Variables.
func (w *watch) watchSecrets(ctx context.Context) {
	for index := uint64(0); clock.Sleep(ctx, time.Second); {
		call, cancel := context.WithTimeout(ctx, 2*callTimeout)
		stored, err := w.listSecrets(call, secretsRoot+jobID(w.token.Cluster, ""), index)
		cancel()
		if err != nil {
			continue // runHeartbeat reports an unreachable Nomad.
		}
		index = stored.index
		w.post(ctx, func() error {
			w.secrets = stored
			for id, dep := range w.deployments {
				if w.hasSecretDrift(dep) != dep.secretsDrifted {
					w.dirty[id] = true
				}
			}
			return nil
		})
	}
}

// hasSecretDrift returns false unless the listing of Variables is newer than the job.
func (w *watch) hasSecretDrift(dep *deployment) bool {
	return dep.cluster == w.token.Cluster && dep.job != nil &&
		w.secrets.index > *dep.job.JobModifyIndex && w.secrets.isDrifted(dep.job, dep.metadata.WorkloadVersion)
}

// resync subscribes before it lists, so that no change falls between the two.
func (w *watch) resync(ctx context.Context) error {
	read, err := w.subscribe(ctx)
	if err != nil {
		return err
	}
	w.background.Go(func() {
		err := read(func(events []event) { w.post(ctx, func() error { return w.handleEvents(ctx, events) }) })
		if errors.Is(err, errStreamDropped) && clock.Sleep(ctx, 100*time.Millisecond) {
			w.post(ctx, func() error { return w.resync(ctx) })
		} else {
			w.post(ctx, func() error { return err })
		}
	})
	l, err := w.readSnapshot(ctx)
	if err == nil {
		w.loadSnapshot(l)
	}
	return err
}

// loadSnapshot replaces the watch's state with l, and keeps the probes that still apply.
func (w *watch) loadSnapshot(l *clusterSnapshot) {
	listed := map[string]bool{}
	for _, a := range l.allocations {
		listed[a.ID] = true
	}
	for id, dep := range w.deployments {
		dep.setJob(nil)
		dep.dropAllocations(func(a *allocation) bool { return !listed[a.ID] })
		w.dirty[id] = true
	}
	for _, job := range l.jobs {
		if job != nil {
			w.setJob(*job.ID, job)
		}
	}
	for _, a := range l.allocations {
		w.setAllocation(a)
	}
	for _, e := range l.blocked {
		w.setEvaluation(e)
	}
	w.allocationIndex, w.jobIndex = l.allocationIndex, l.jobIndex
}

func (w *watch) handleEvents(ctx context.Context, events []event) error {
	for _, e := range events {
		switch p := e.Payload; {
		case p.Job != nil:
			if err := w.handleJob(ctx, e); err != nil {
				return err
			}
		case p.Allocation != nil && e.Index > w.allocationIndex:
			w.setAllocation(p.Allocation)
		case p.Evaluation != nil:
			w.setEvaluation(p.Evaluation)
		}
	}
	return nil
}

// handleJob trusts an event that creates a job after the listing, or registers a newer
// version of a known one. For any other it reads the job: an event does not tell a
// purge from a stop, and one from before the listing could bring a purged job back.
func (w *watch) handleJob(ctx context.Context, e event) error {
	job := e.Payload.Job
	id := *job.ID
	if _, _, ours := parseJobID(id); !ours {
		return nil
	}
	dep := w.deployments[id]
	if dep == nil && e.Index == *job.CreateIndex && e.Index > w.jobIndex {
		w.setJob(id, job)
		return nil
	}
	if dep != nil && dep.job != nil && e.Type != "JobDeregistered" && e.Type != "JobBatchDeregistered" {
		if *job.JobModifyIndex > *dep.job.JobModifyIndex {
			w.setJob(id, job)
		}
		return nil
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// An event can arrive before a plain read would show its change.
	job, err := w.readJobAfter(call, id, e.Index-1)
	if err != nil || job == nil && dep == nil {
		return err
	}
	if dep != nil && dep.job != nil && (job == nil || *job.CreateIndex != *dep.job.CreateIndex) {
		w.handlePurgedJob(ctx, id, dep)
	}
	w.setJob(id, job)
	return nil
}

// handlePurgedJob handles allocations that Nomad no longer reports after a purge although their tasks are
// still stopping. One with volumes is kept until its ports close, since its successor must not open the
// volumes too.
func (w *watch) handlePurgedJob(ctx context.Context, id string, dep *deployment) {
	dep.dropAllocations(func(a *allocation) bool {
		g := dep.groups.live[a.replica]
		if isTerminal(a.AllocationListStub) || g == nil || len(g.Volumes) == 0 {
			return true
		}
		a.DesiredStatus = api.AllocDesiredStatusStop
		endpoints, timeout := a.endpoints(), cmp.Or(findMainTask(g).KillTimeout, new(time.Duration(0)))
		w.background.Go(func() {
			waitUntilClosed(ctx, endpoints, *timeout+time.Second)
			w.post(ctx, func() error {
				dep.dropAllocations(func(other *allocation) bool { return other == a })
				w.markDirty(id)
				return nil
			})
		})
		return false
	})
}

func (w *watch) setJob(id string, job *api.Job) {
	cluster, instance, ours := parseJobID(id)
	if !ours {
		return
	}
	if w.deployments[id] == nil {
		w.deployments[id] = &deployment{cluster: cluster, metadata: driver.DeploymentMetadata{ID: instance}, allocations: map[string]*allocation{}}
	}
	w.deployments[id].setJob(job)
	w.dirty[id] = true
}

func (w *watch) setAllocation(a *api.AllocationListStub) {
	if dep := w.deployments[a.JobID]; dep != nil && dep.job != nil && a.CreateIndex > *dep.job.CreateIndex {
		dep.setAllocation(a)
		w.dirty[a.JobID] = true
	}
}

func (w *watch) setEvaluation(e *api.Evaluation) {
	dep := w.deployments[e.JobID]
	if dep != nil && len(e.FailedTGAllocs) > 0 && (dep.blockedEvaluation == nil || e.ModifyIndex > dep.blockedEvaluation.ModifyIndex) {
		dep.blockedEvaluation = e
		w.dirty[e.JobID] = true
	}
}

// publishDirty emits the changed observations of the dirty jobs. A job stays dirty while syncProbes waits
// for a result, without which its observation would be wrong.
func (w *watch) publishDirty(ctx context.Context) {
	for id := range w.dirty {
		dep := w.deployments[id]
		if dep.job == nil && len(dep.occupiedIndexes()) == 0 {
			w.deleteDeployment(id, dep)
			continue
		}
		ours, now := dep.cluster == w.token.Cluster, time.Now()
		if ours && w.syncProbes(ctx, id, dep, now) {
			continue
		}
		delete(w.dirty, id)
		delete(w.pollSet, id)
		dep.secretsDrifted = w.hasSecretDrift(dep)
		o := dep.observe(now)
		if !reflect.DeepEqual(o, dep.lastObservation) {
			dep.lastObservation = o
			w.emit(driver.Event{Type: driver.EventChanged, Observation: o})
		}
		if ours {
			w.advanceUpdate(ctx, id, dep)
			if dep.needsCleanup || len(dep.groups.staged) > 0 || dep.groups.hasExcessPrivileges() || slices.ContainsFunc(o.Replicas, isUnready) {
				w.pollSet[id] = true
			}
		}
	}
	if !w.synced && len(w.dirty) == 0 {
		w.synced = true
		w.emit(driver.Event{Type: driver.EventSynced, Traits: w.traits(), Capabilities: model.Capabilities{}})
	}
}

func isUnready(r driver.Replica) bool { return r.Phase != driver.Ready }

func (w *watch) deleteDeployment(id string, dep *deployment) {
	dep.dropAllocations(func(*allocation) bool { return true })
	delete(w.deployments, id)
	delete(w.dirty, id)
	delete(w.pollSet, id)
	if dep.lastObservation != nil {
		deleted := &driver.Observation{Cluster: dep.cluster, ID: dep.metadata.ID}
		w.emit(driver.Event{Type: driver.EventDeleted, Observation: deleted})
	}
}

// markDirty marks a job as dirty, if it is still known.
func (w *watch) markDirty(id string) {
	if w.deployments[id] != nil {
		w.dirty[id] = true
	}
}

// advanceUpdate starts the next write of a rolling update. After an error or a pause, runHeartbeat triggers
// it again through pollSet.
func (w *watch) advanceUpdate(ctx context.Context, id string, dep *deployment) {
	replicas, paused := dep.describeUpdate(), w.paused.Load()
	if dep.writeInFlight || dep.job == nil || dep.isDrifted() {
		return
	}
	step := dep.groups.planStep(updateState{
		replicas: replicas, occupied: dep.occupiedIndexes(), paused: paused,
		sinceLastWrite: time.Since(time.Unix(0, *dep.job.SubmitTime)),
	})
	if step.isEmpty() && (!dep.needsCleanup || paused) {
		return
	}
	dep.writeInFlight, dep.needsCleanup = true, false
	index := *dep.job.JobModifyIndex
	w.background.Go(func() {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := w.commitStep(call, w.token, id, index, step)
		w.post(ctx, func() error {
			dep.writeInFlight = false
			if err != nil {
				w.log.Warn("rolling update step failed", zap.String("job", id), zap.Ints("promote", step.promote), zap.Ints("restrict", step.restrict), zap.Error(err))
				dep.needsCleanup = true
				if w.deployments[id] == dep {
					w.pollSet[id] = true
				}
			} else if dep.needsCleanup || step.isEmpty() || dep.job != nil && *dep.job.JobModifyIndex != index {
				w.markDirty(id)
			}
			return nil
		})
	})
}
