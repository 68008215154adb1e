package api

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const instancePath = "/v1/instances/{location}/{family}/{name}"

type instanceResult = registry.Result[model.Instance]

type deleteInput struct {
	Purge bool `query:"purge" doc:"Destroy the volumes too."`
}

type rollbackInput struct {
	Revision uint64 `json:"revision,omitempty" doc:"One in the history. The default is the last that differs."`
}

type rotateInput struct {
	Secrets []string `json:"secrets,omitempty" doc:"The default is every generated secret."`
}

func (s *Server) registerInstanceRoutes() {
	reg := s.cfg.Registry
	newReadRoute := func(id, subpath, summary string, role model.Role, flags routeFlag) route {
		return route{id: id, pattern: "GET " + instancePath + subpath, summary: summary, role: role, flags: flags}
	}
	newWriteRoute := func(id, method, subpath, summary string) route {
		return route{id: id, pattern: method + " " + instancePath + subpath, summary: summary, role: model.RoleEditor, flags: supportsWait | supportsIfMatch}
	}

	get := newReadRoute("get-instance", "", "Get an instance", model.RoleViewer, supportsWait)
	get.responseBody = newJSONBodySpec[model.Instance]()
	registerRaw(s, get, s.getInstance)

	put := newWriteRoute("put-instance", http.MethodPut, "", "Create or replace an instance")
	put.flags |= returnsCreated
	registerWriteWithBody(s, put, s.putInstance)

	patch := newWriteRoute("patch-instance", http.MethodPatch, "", "Change an instance with a merge patch")
	patch.requestBody = newJSONBodySpec[map[string]model.Value]()
	patch.requestBody.mediaType = "application/merge-patch+json"
	registerWrite(s, patch, s.patchInstance)

	remove := newWriteRoute("delete-instance", http.MethodDelete, "", "Delete an instance")
	remove.status = http.StatusAccepted
	registerWrite(s, remove, func(c *requestContext, in *deleteInput) (instanceResult, error) {
		return c.waitIfRequested(reg.DeleteInstance(c, c.principal, c.getInstanceRef(), in.Purge, c.options))
	})

	registerWriteWithBody(s, newWriteRoute("start-instance", http.MethodPost, "/start", "Start an instance"), func(c *requestContext, _ *none) (instanceResult, error) {
		return c.waitIfRequested(reg.Start(c, c.principal, c.getInstanceRef(), c.options))
	})
	registerWriteWithBody(s, newWriteRoute("stop-instance", http.MethodPost, "/stop", "Stop an instance"), func(c *requestContext, _ *none) (instanceResult, error) {
		return c.waitIfRequested(reg.Stop(c, c.principal, c.getInstanceRef(), c.options))
	})
	registerWriteWithBody(s, newWriteRoute("restart-instance", http.MethodPost, "/restart", "Restart an instance"), func(c *requestContext, _ *none) (instanceResult, error) {
		return c.waitIfRequested(reg.Restart(c, c.principal, c.getInstanceRef(), c.options))
	})
	registerWriteWithBody(s, newWriteRoute("rollback-instance", http.MethodPost, "/rollback", "Return to an earlier revision"), func(c *requestContext, in *rollbackInput) (instanceResult, error) {
		return c.waitIfRequested(reg.Rollback(c, c.principal, c.getInstanceRef(), in.Revision, c.options))
	})
	registerWriteWithBody(s, newWriteRoute("put-secrets", http.MethodPut, "/secrets", "Set some of an instance's secrets"), s.putSecrets)
	registerWriteWithBody(s, newWriteRoute("rotate-secrets", http.MethodPost, "/secrets/rotate", "Regenerate secrets"), s.rotateSecrets)

	registerGet(s, newReadRoute("get-defaults", "/defaults", "Get the default of each option", model.RoleViewer, 0), s.getDefaults)
	registerGet(s, newReadRoute("get-secrets", "/secrets", "Get an instance's secrets", model.RoleEditor, returnsSecrets), func(c *requestContext, _ *none) (map[string]string, error) {
		return reg.Secrets(c.view, c.principal, c.getInstanceRef())
	})
	registerGet(s, newReadRoute("get-outputs", "/outputs", "Get an instance's connection details", model.RoleEditor, returnsSecrets), func(c *requestContext, _ *none) (map[string]string, error) {
		return reg.Outputs(c.view, c.principal, c.getInstanceRef())
	})
	registerList(s, newReadRoute("list-events", "/events", "List events, oldest first", model.RoleViewer, queriesBackend), func(c *requestContext, _ *none) ([]model.Event, error) {
		return reg.Events(c, c.view, c.principal, c.getInstanceRef())
	})
	registerList(s, newReadRoute("list-history", "/history", "List the latest revision and earlier changes of the spec, newest first", model.RoleViewer, queriesBackend), func(c *requestContext, _ *none) ([]model.Revision, error) {
		return reg.History(c, c.view, c.principal, c.getInstanceRef())
	})

	logs := newReadRoute("get-logs", "/logs", "Read a replica's output", model.RoleEditor, returnsSecrets)
	logs.responseBody = bodySpec{mediaType: textType}
	registerRaw(s, logs, s.streamLogs)
}

func (s *Server) getInstance(c *requestContext, _ *none) error {
	inst, err := s.cfg.Registry.Lookup(c.view, c.principal, c.getInstanceRef())
	if err != nil {
		return err
	}
	if c.wait > 0 {
		c.waitUntilSettled(registry.NewInstanceDocument(c.view, inst, c.principal.CanReadOutput()))
		c.view = s.cfg.Store.CachedState()
		if inst, err = s.cfg.Registry.Lookup(c.view, c.principal, c.getInstanceRef()); err != nil {
			return err
		}
	}
	data, err := s.encodingCache.Encode(c.view, inst.Key(), inst, c.principal.CanReadOutput())
	if err != nil {
		return err
	}
	c.setRevision(inst.Revision)
	c.sendBody(http.StatusOK, jsonType, data)
	return nil
}

// getDefaults returns the defaults of the instance's pinned family revision, which may
// not be the latest during a rollout. An immutable option has its initial value.
func (s *Server) getDefaults(c *requestContext, _ *none) (map[string]model.Value, error) {
	inst, err := s.cfg.Registry.Lookup(c.view, c.principal, c.getInstanceRef())
	if err != nil {
		return nil, err
	}
	values := map[string]model.Value{}
	if pinned := record.FamilyRevisions.Get(c.view, record.RevisionKey(inst.Family, inst.Pin.Family)); pinned != nil {
		for name, schema := range pinned.Options {
			var keywords map[string]model.Value
			if json.Unmarshal(schema, &keywords) == nil && keywords["default"] != nil {
				values[name] = keywords["default"]
			}
		}
	}
	maps.Copy(values, inst.ImmutableOptions)
	return values, nil
}

func (s *Server) putInstance(c *requestContext, inst *model.Instance) (instanceResult, error) {
	ref := c.getInstanceRef()
	ref.Location, _ = s.cfg.Registry.LocationName(ref.Location)
	inst.Location, _ = s.cfg.Registry.LocationName(inst.Location)
	if err := cmp.Or(
		matchPathField("kind", &inst.Kind, model.KindInstance),
		matchPathField("location", &inst.Location, ref.Location),
		matchPathField("family", &inst.Family, ref.Family),
		matchPathField("name", &inst.Name, ref.Name),
		matchPathField("tenant", &inst.Tenant, ref.Tenant),
	); err != nil {
		return instanceResult{}, err
	}
	return c.waitIfRequested(putDocument(c, func(v store.View) (uint64, error) {
		current, err := s.cfg.Registry.Lookup(v, c.principal, inst.Ref())
		return record.ValueOrZero(current).Revision, err
	}, func() (instanceResult, error) { return s.cfg.Registry.PutInstance(c, c.principal, inst, c.options) }))
}

func (s *Server) patchInstance(c *requestContext, _ *none) (instanceResult, error) {
	patch, err := c.takeBody()
	if err != nil {
		return instanceResult{}, err
	}
	return c.waitIfRequested(s.cfg.Registry.PatchInstance(c, c.principal, c.getInstanceRef(), patch, c.options))
}

func (s *Server) putSecrets(c *requestContext, values *map[string]*string) (instanceResult, error) {
	// The registry treats an empty map or value as a rotation, which a PUT must not trigger.
	if len(*values) == 0 {
		return instanceResult{}, model.Invalid("secrets", "give at least one name and value, or POST to secrets/rotate")
	}
	for name, value := range *values {
		if value != nil && *value == "" {
			return instanceResult{}, model.Invalid("secrets."+name, "the value is empty; to generate one, POST to secrets/rotate")
		}
	}
	return c.waitIfRequested(s.cfg.Registry.SetSecrets(c, c.principal, c.getInstanceRef(), *values, c.options))
}

func (s *Server) rotateSecrets(c *requestContext, in *rotateInput) (instanceResult, error) {
	values := map[string]*string{}
	for _, name := range in.Secrets {
		values[name] = new(string)
	}
	return c.waitIfRequested(s.cfg.Registry.SetSecrets(c, c.principal, c.getInstanceRef(), values, c.options))
}

// waitIfRequested delays a write's result until the change has settled, if the request has
// the wait parameter. The document of an instance that is deleted by then has no status.
func (c *requestContext) waitIfRequested(result instanceResult, err error) (instanceResult, error) {
	if err != nil {
		return result, err
	}
	c.subject = result.Document.Ref().Key()
	if c.wait == 0 || c.options.DryRun {
		return result, nil
	}
	// The write has committed, so it is audited before the wait, which the client may abandon.
	c.status, c.action, c.revision = c.route.getSuccessStatus(result.Action), result.Action, result.Document.Revision
	c.writeAuditEntry()
	if current := c.waitUntilSettled(result.Document); current != nil {
		result.Document = current
	} else {
		result.Document.Status = nil
	}
	return result, nil
}
