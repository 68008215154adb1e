package api

import (
	"net/http"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/model"
)

const (
	maxBackupBytes = 4 << 30
	// backupTimeout limits the upload or download of a backup.
	backupTimeout = 30 * time.Minute
	// maxUnhealthyInstances limits model.Status.UnhealthyInstances.
	maxUnhealthyInstances = 20
)

type restoreInput struct {
	Force bool `query:"force" doc:"Replace a store that users have written to."`
}

func (s *Server) registerClusterRoutes() {
	reg := s.cfg.Registry
	status := newViewerRoute("get-status", "GET /v1/status", "Describe the controllers, and what needs attention")
	status.flags = allowsStaleFallback | queriesBackend
	registerGet(s, status, s.getStatus)

	listLocations := newViewerRoute("list-locations", "GET /v1/locations", "List locations and their nodes")
	getLocation := newViewerRoute("get-location", "GET /v1/locations/{name}", "Get a location by its name or an alias")
	listLocations.flags, getLocation.flags = queriesBackend, queriesBackend
	registerList(s, listLocations, func(c *requestContext, _ *none) ([]model.Location, error) {
		locations := reg.Locations(c.view)
		for i := range locations {
			s.addNodes(c, &locations[i])
		}
		return locations, nil
	})
	registerGet(s, getLocation, s.getLocation)

	registerList(s, newViewerRoute("list-volumes", "GET /v1/volumes", "List volumes, in use and released"), func(c *requestContext, _ *none) ([]model.ListedVolume, error) {
		return reg.Volumes(c.view, c.principal, c.tenant)
	})
	registerWrite(s, route{
		id: "delete-volume", pattern: "DELETE /v1/volumes/{id}", summary: "Destroy a released volume's data",
		role: model.RoleEditor, status: http.StatusAccepted, flags: supportsIfMatch,
	}, func(c *requestContext, _ *none) (registry.Result[model.ListedVolume], error) {
		return reg.DeleteVolume(c, c.principal, c.getPathValue("id"), c.options)
	})

	registerList(s, newAdminRoute("list-orphans", "GET /v1/orphans", "List workloads that have no instance", 0), func(c *requestContext, _ *none) ([]model.Orphan, error) {
		return registry.ListOrphans(c.view), nil
	})
	remove := newAdminRoute("delete-orphan", "DELETE /v1/orphans/{id}", "Remove an orphan's workload", 0)
	remove.status = http.StatusAccepted
	registerWrite(s, remove, func(c *requestContext, _ *none) (registry.Result[model.Orphan], error) {
		return reg.DeleteOrphan(c, c.principal, c.getPathValue("id"), c.options)
	})

	registerWriteWithBody(s, newAdminRoute("accept-source", "POST /v1/sources/accept", "Apply the leader's copy of a manifest directory", 0),
		func(c *requestContext, a *model.Acceptance) (registry.Result[model.Acceptance], error) {
			return reg.AcceptSource(c, c.principal, *a, c.options)
		})

	stepDown := newAdminRoute("step-down", "POST /v1/leader/step-down", "End the leader's term", queriesBackend)
	stepDown.responseBody = newJSONBodySpec[none]()
	registerRaw(s, stepDown, s.stepDown)

	backup := newAdminRoute("backup", "GET /v1/backup", "Get the whole store, with its secrets encrypted", returnsSecrets|queriesBackend)
	backup.responseBody = bodySpec{mediaType: binaryType}
	registerRaw(s, backup, s.downloadBackup)

	restore := newAdminRoute("restore", "POST /v1/restore", "Replace the whole store with a backup", 0)
	restore.requestBody, restore.responseBody = bodySpec{mediaType: binaryType}, newJSONBodySpec[model.RestoreReport]()
	registerRaw(s, restore, s.restoreBackup)
}

// getStatus returns partial results while the store is unavailable, since operators need it most then.
func (s *Server) getStatus(c *requestContext, _ *none) (*model.Status, error) {
	status := &model.Status{
		Controller: s.cfg.Name, Version: s.cfg.Version,
		Locations: []model.Location{}, Sources: []model.SourceStatus{},
		Instances: map[model.State]int{}, Rollouts: map[string]model.RolloutStatus{},
	}
	if cluster, err := s.cfg.Store.DescribeCluster(c, s.cfg.Lock); err != nil {
		status.Cluster = model.Cluster{Controllers: []model.Controller{}, Problems: []string{err.Error()}}
	} else {
		status.Cluster = *cluster
	}
	if c.view == nil {
		return status, nil
	}
	if c.barrierError != nil {
		status.Problems = append(status.Problems, "the store cannot be read, so instances and locations are shown as they were last known")
	}
	selector, err := c.newSelector(&Selection{})
	if err != nil {
		return nil, err
	}
	status.Revision, status.Locations = c.view.Revision(), s.cfg.Registry.Locations(c.view)
	listed := map[model.State][]model.UnhealthyInstance{model.StateFailed: nil, model.StateDegraded: nil}
	for _, inst := range selector.scan(c.view, "") {
		current := record.GetStatus(c.view, inst)
		status.Instances[current.State]++
		if list, isUnhealthy := listed[current.State]; isUnhealthy && len(list) < maxUnhealthyInstances {
			listed[current.State] = append(list, model.UnhealthyInstance{Ref: inst.Ref, State: current.State, Reason: current.GetReason().Message})
		}
	}
	unhealthy := slices.Concat(listed[model.StateFailed], listed[model.StateDegraded])
	status.UnhealthyInstances = unhealthy[:min(len(unhealthy), maxUnhealthyInstances)]
	for _, f := range s.cfg.Registry.Families(c.view, c.principal) {
		if f.Status.Rollout.State != model.RolloutDone {
			status.Rollouts[f.Name] = f.Status.Rollout
		}
	}
	if c.principal.IsAdmin() {
		status.Sources = append(status.Sources, registry.ListSources(c.view)...)
		status.Orphans = len(registry.ListOrphans(c.view))
	}
	return status, nil
}

func (s *Server) getLocation(c *requestContext, _ *none) (*model.Location, error) {
	name, _ := s.cfg.Registry.LocationName(c.getPathValue("name"))
	locations := s.cfg.Registry.Locations(c.view)
	i := slices.IndexFunc(locations, func(l model.Location) bool { return l.Name == name })
	if i < 0 {
		var names []string
		for _, l := range locations {
			names = append(names, l.Name)
		}
		return nil, model.Errorf(model.CodeNotFound, "there is no location %q%s", name, document.Suggest(name, names))
	}
	s.addNodes(c, &locations[i])
	return &locations[i], nil
}

func (s *Server) addNodes(c *requestContext, l *model.Location) {
	l.Nodes, l.NodesAt = s.cfg.Metering.Nodes(c, l.Name)
}

func (s *Server) stepDown(c *requestContext, _ *none) error {
	if !c.options.DryRun {
		if err := s.cfg.Lock.StepDown(c); err != nil {
			return err
		}
	}
	return c.sendJSON(http.StatusOK, none{})
}

// lazyHeaderWriter sends the response header with the first write, so that an
// earlier error can still be sent as a problem.
type lazyHeaderWriter struct{ *requestContext }

func (w lazyHeaderWriter) Write(p []byte) (int, error) {
	if w.status == 0 {
		w.status = http.StatusOK
		writeHeader(w.w, w.status, binaryType)
	}
	return w.w.Write(p)
}

func (s *Server) downloadBackup(c *requestContext, _ *none) error {
	c.isLongRunning = true
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(backupTimeout))
	return s.cfg.Store.Backup(c, lazyHeaderWriter{c})
}

func (s *Server) restoreBackup(c *requestContext, in *restoreInput) error {
	if c.options.DryRun {
		return model.Invalid("dry_run", "a restore has no dry run, but one that fails changes nothing")
	}
	if c.r.ContentLength > maxBackupBytes {
		return model.Errorf(model.CodeTooLarge, "the backup has %d bytes; the limit is %d GiB", c.r.ContentLength, maxBackupBytes>>30)
	}
	c.isLongRunning = true
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(backupTimeout))
	report, err := s.cfg.Registry.Restore(c, http.MaxBytesReader(c.w, c.r.Body, maxBackupBytes), in.Force)
	if err != nil {
		return err
	}
	return c.sendJSON(http.StatusOK, report)
}
