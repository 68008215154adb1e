package nomad

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/regent-cp/regent/internal/driver"
)

// variableActionPrefix opens each template that reads its task's Variable.
const variableActionPrefix = "{{ with nomadVar "

// storedSecrets is a listing of Variables, without their values.
type storedSecrets struct {
	// modifyIndexes holds the index of each path's last write.
	modifyIndexes map[string]uint64
	// index is that of the last change to any Variable.
	index uint64
}

// listSecrets lists the Variables at prefix. If after is not 0, it blocks for up to callTimeout until a later index.
func (d *Driver) listSecrets(ctx context.Context, prefix string, after uint64) (storedSecrets, error) {
	q := queryOptions(ctx)
	q.WaitIndex, q.WaitTime = after, callTimeout
	variables, meta, err := d.client.Variables().PrefixList(prefix, q)
	if err != nil {
		return storedSecrets{}, fmt.Errorf("list the variables at %s: %w", prefix, err)
	}
	stored := storedSecrets{modifyIndexes: make(map[string]uint64, len(variables)), index: meta.LastIndex}
	for _, v := range variables {
		stored.modifyIndexes[v.Path] = v.ModifyIndex
	}
	return stored, nil
}

// isDrifted reports whether a Variable that the job's tasks of version read is missing, or newer than the
// job. Regent always writes the Variables before the job.
func (s storedSecrets) isDrifted(job *api.Job, version driver.WorkloadVersion) bool {
	for i, g := range parseGroupSet(job).all() {
		if findMainTask(g).Name != mainTaskName(version) {
			continue // Its secrets are old ones, which Apply could not put back.
		}
		for _, task := range g.Tasks {
			written, exists := s.modifyIndexes[secretsPath(*job.ID, i, task.Name)]
			if (!exists || written > *job.JobModifyIndex) && slices.ContainsFunc(task.Templates, readsVariable) {
				return true
			}
		}
	}
	return false
}

func readsVariable(t *api.Template) bool {
	return t.EmbeddedTmpl != nil && strings.HasPrefix(*t.EmbeddedTmpl, variableActionPrefix)
}

// putSecrets writes a Variable for each task of each replica. The path contains the workload version, so a
// replica that has not been replaced yet keeps its old values.
func (d *Driver) putSecrets(ctx context.Context, job string, replicas []*api.TaskGroup, secrets map[string]string) error {
	if len(secrets) == 0 {
		return nil
	}
	for i, g := range replicas {
		for _, task := range g.Tasks {
			path := secretsPath(job, i, task.Name)
			if _, _, err := d.client.Variables().Update(&api.Variable{Path: path, Items: secrets}, writeOptions(ctx)); err != nil {
				return fmt.Errorf("write variable %s: %w", path, err)
			}
		}
	}
	return nil
}

// deleteUnusedSecrets deletes the job's Variables that no group and no running allocation uses.
func (d *Driver) deleteUnusedSecrets(ctx context.Context, job string, l groupSet, allocations []*api.AllocationListStub) error {
	stored, err := d.listSecrets(ctx, secretsPrefix(job), 0)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for i, g := range l.all() {
		for _, task := range g.Tasks {
			used[secretsPath(job, i, task.Name)] = true
		}
	}
	for _, a := range allocations {
		if i, ok := parseGroup(livePrefix, a.TaskGroup); ok && !isTerminal(a) {
			for task := range a.TaskStates {
				used[secretsPath(job, i, task)] = true
			}
		}
	}
	for path := range stored.modifyIndexes {
		if used[path] {
			continue
		}
		if _, err := d.client.Variables().Delete(path, writeOptions(ctx)); err != nil {
			return fmt.Errorf("delete variable %s: %w", path, err)
		}
	}
	return nil
}
