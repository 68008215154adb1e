package nomad

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/model"
)

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, f driver.FencingToken, dep driver.Deployment) error {
	if err := d.ValidateWorkload(dep.Workload, dep.Workload); err != nil {
		return err
	}
	id := jobID(f.Cluster, dep.ID)
	return d.editJob(ctx, f, id, func(current *api.Job) error {
		if current != nil && !isDrifted(current) && !isRemoving(current) && current.Meta[metaLabel] == dep.Encode() {
			if stored, err := d.listSecrets(ctx, secretsPrefix(id), 0); err != nil || !stored.isDrifted(current, dep.WorkloadVersion) {
				return err
			}
		}
		desired, err := d.prepareGroups(ctx, f.Cluster, dep)
		if err != nil {
			return err
		}
		if current == nil {
			return d.registerJob(ctx, d.buildJob(id, dep, planGroups(nil, desired, nil, false)), nil)
		}
		allocations, err := d.listAllocations(ctx, id)
		if err != nil {
			return err
		}
		next := planGroups(current, desired, findOccupiedIndexes(allocations), d.paused.Load())
		if err := d.registerJob(ctx, d.buildJob(id, dep, next), current); err != nil {
			return err
		}
		return d.deleteUnusedSecrets(ctx, id, next, allocations)
	})
}

// prepareGroups creates the volumes and Variables of each replica, and returns the replicas' groups.
func (d *Driver) prepareGroups(ctx context.Context, cluster string, dep driver.Deployment) ([]*api.TaskGroup, error) {
	user, err := d.resolveUser(dep.Workload)
	if err != nil {
		return nil, err
	}
	paths, err := d.provisionVolumes(ctx, cluster, dep, user)
	if err != nil {
		return nil, err
	}
	groups := make([]*api.TaskGroup, dep.Workload.Replicas)
	for i := range groups {
		groups[i] = replicaSpec{Deployment: dep, cfg: d.cfg, cluster: cluster, index: i, user: user, hostPaths: paths[i]}.buildGroup()
	}
	return groups, d.putSecrets(ctx, jobID(cluster, dep.ID), groups, dep.Secrets)
}

func (d *Driver) buildJob(id string, dep driver.Deployment, l groupSet) *api.Job {
	job := &api.Job{
		ID:          &id,
		Name:        new(dep.Owner.Key()),
		Type:        new(api.JobTypeService),
		Namespace:   &d.cfg.Namespace,
		NodePool:    &d.cfg.NodePool,
		Datacenters: d.cfg.Datacenters,
		TaskGroups:  l.toTaskGroups(),
		Meta:        map[string]string{metaLabel: dep.Encode(), metaVolumes: strings.Join(sortedKeys(dep.Workload.Volumes), ",")},
	}
	if len(job.TaskGroups) == 0 {
		job.AddTaskGroup(newPlaceholderGroup(stoppedGroup, d.cfg.TaskDriver))
	}
	return job
}

// Remove implements driver.Driver. A purge would hide the allocations while
// their tasks still run, so the job is emptied first and purged once they end.
func (d *Driver) Remove(ctx context.Context, f driver.FencingToken, id string) error {
	return d.editJob(ctx, f, jobID(f.Cluster, id), func(job *api.Job) error {
		if job == nil {
			return d.deleteUnusedSecrets(ctx, jobID(f.Cluster, id), groupSet{}, nil)
		}
		if !isRemoving(job) {
			job.Stop, job.TaskGroups = new(false), []*api.TaskGroup{newPlaceholderGroup(removedGroup, d.cfg.TaskDriver)}
			if err := d.registerJob(ctx, job, job); err != nil {
				return err
			}
		}
		return d.cleanUp(ctx, job)
	})
}

// commitStep applies step if the job's modify index is still index, and then cleans up.
func (d *Driver) commitStep(ctx context.Context, f driver.FencingToken, id string, index uint64, step updateStep) error {
	return d.editJob(ctx, f, id, func(job *api.Job) error {
		if job == nil || isDrifted(job) {
			return nil
		}
		if l := parseGroupSet(job); !step.isEmpty() && *job.JobModifyIndex == index {
			l.applyStep(step)
			job.TaskGroups = l.toTaskGroups()
			if err := d.registerJob(ctx, job, job); err != nil {
				return err
			}
		}
		return d.cleanUp(ctx, job)
	})
}

// cleanUp deletes the job's unused Variables, and purges a removed job once all its allocations are terminal.
func (d *Driver) cleanUp(ctx context.Context, job *api.Job) error {
	allocations, err := d.listAllocations(ctx, *job.ID)
	if err != nil {
		return err
	}
	if err := d.deleteUnusedSecrets(ctx, *job.ID, parseGroupSet(job), allocations); err != nil {
		return err
	}
	if job.LookupTaskGroup(removedGroup) == nil || len(findOccupiedIndexes(allocations)) > 0 {
		return nil
	}
	if _, _, err := d.client.Jobs().Deregister(*job.ID, true, writeOptions(ctx)); err != nil {
		return fmt.Errorf("purge job %s: %w", *job.ID, err)
	}
	return nil
}

// editJob calls change with the current job, or nil. The epoch is checked after the job is read, so a write
// by a later leader fails either that check or registerJob.
func (d *Driver) editJob(ctx context.Context, f driver.FencingToken, id string, change func(*api.Job) error) error {
	unlock, err := d.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	job, err := d.readJob(ctx, id)
	if err != nil {
		return err
	}
	if err := d.checkEpoch(ctx, f); err != nil {
		return err
	}
	return change(job)
}

// registerJob writes job over current, which may be nil. Nomad's index check is not atomic, but a write
// that races past it gets another version than its metaVersion, and is reported as drift.
func (d *Driver) registerJob(ctx context.Context, job, current *api.Job) error {
	var version, index uint64
	if current != nil {
		version, index = *current.Version+1, *current.JobModifyIndex
	}
	job.SetMeta(metaVersion, strconv.FormatUint(version, 10))
	job.Update = nil // Nomad rejects the one that it fills in itself.
	_, _, err := d.client.Jobs().EnforceRegister(job, index, writeOptions(ctx))
	switch {
	case err == nil:
		return nil
	case httpStatus(err) != 0 && strings.Contains(err.Error(), "validation failed"):
		return model.Errorf(model.CodeInvalid, "Nomad rejected job %s: %s", *job.ID, strings.Join(strings.Fields(err.Error()), " "))
	}
	return fmt.Errorf("register job %s: %w", *job.ID, err)
}

// readJob returns nil if there is no such job.
func (d *Driver) readJob(ctx context.Context, id string) (*api.Job, error) {
	return d.readJobAfter(ctx, id, 0)
}

// readJobAfter is readJob, but if index is not 0 it blocks for up to callTimeout/2 until a later index.
func (d *Driver) readJobAfter(ctx context.Context, id string, index uint64) (*api.Job, error) {
	q := queryOptions(ctx)
	q.WaitIndex, q.WaitTime = index, callTimeout/2
	job, _, err := d.client.Jobs().Info(id, q)
	if err != nil && httpStatus(err) != http.StatusNotFound {
		return nil, fmt.Errorf("read job %s: %w", id, err)
	}
	return job, nil
}

// listAllocations lists a job's allocations, newest first.
func (d *Driver) listAllocations(ctx context.Context, id string) ([]*api.AllocationListStub, error) {
	allocations, _, err := d.client.Jobs().Allocations(id, true, queryOptions(ctx))
	if err != nil {
		return nil, fmt.Errorf("list the allocations of job %s: %w", id, err)
	}
	return allocations, nil
}

// findOccupiedIndexes returns the replicas that have an allocation which has not ended.
func findOccupiedIndexes(allocations []*api.AllocationListStub) map[int]bool {
	replicas := map[int]bool{}
	for _, a := range allocations {
		if i, ok := parseGroup(livePrefix, a.TaskGroup); ok && !isTerminal(a) {
			replicas[i] = true
		}
	}
	return replicas
}

func isTerminal(a *api.AllocationListStub) bool {
	switch a.ClientStatus {
	case api.AllocClientStatusComplete, api.AllocClientStatusFailed, api.AllocClientStatusLost:
		return true
	}
	return false
}
