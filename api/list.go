package api

import (
	"bufio"
	"encoding/json"
	"iter"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Selection holds the query parameters that select instances.
type Selection struct {
	Location string   `query:"location" doc:"A location's name or alias."`
	Family   string   `query:"family"`
	Name     string   `query:"name"`
	State    string   `query:"state"`
	Labels   []string `query:"label,explode" doc:"key=value, or key for any value. All that are given must match."`
}

type listInput struct {
	Selection
	Limit int    `query:"limit" minimum:"1" maximum:"10000" default:"10000"`
	After string `query:"after" doc:"The previous page's next."`
}

func (s *Server) registerListRoutes() {
	registerRaw(s, route{
		id: "list-instances", pattern: "GET /v1/instances", role: model.RoleViewer,
		summary: "List instances", responseBody: newJSONBodySpec[model.List[model.Instance]](),
	}, s.listInstances)
	registerRaw(s, route{
		id: "watch", pattern: "GET /v1/watch", role: model.RoleViewer,
		summary: "Follow instances as server-sent events", responseBody: bodySpec{mediaType: eventsType, goType: reflect.TypeFor[model.WatchEvent]()},
	}, s.watchInstances)
}

// selector is a validated filter that is restricted to the principal's tenant.
type selector struct{ model.InstanceFilter }

func (c *requestContext) newSelector(in *Selection) (*selector, error) {
	tenant, err := c.principal.AuthorizeTenant(c.tenant)
	if err != nil {
		return nil, err
	}
	if in.State != "" && !slices.Contains(model.States(), model.State(in.State)) {
		var states []string
		for _, state := range model.States() {
			states = append(states, string(state))
		}
		return nil, model.Invalid("state", "unknown state %q%s", in.State, document.Suggest(in.State, states))
	}
	// A location that was removed from the config may still have instances.
	in.Location, _ = c.server.cfg.Registry.LocationName(in.Location)
	return &selector{model.InstanceFilter{
		Tenant: tenant, Location: in.Location, Family: in.Family, Name: in.Name, State: model.State(in.State),
		// Without duplicates, an instance matches at most two for each of its labels before one fails.
		Labels: slices.Compact(slices.Sorted(slices.Values(in.Labels))),
	}}, nil
}

func (s *selector) matches(v store.View, inst *record.Instance) bool {
	return s.MatchesRef(inst.Ref) && s.MatchesLabels(inst.Spec.Labels) &&
		(s.State == "" || s.State == record.GetStatus(v, inst).State)
}

// getKeyPrefix returns the prefix that the keys of all matches share.
func (s *selector) getKeyPrefix() (prefix string) {
	for _, name := range []string{s.Tenant, s.Location, s.Family} {
		if name == "" {
			break
		}
		prefix += name + "/"
	}
	return prefix
}

// scan yields the matches whose keys are above after, in key order.
func (s *selector) scan(v store.View, after string) iter.Seq2[string, *record.Instance] {
	return func(yield func(string, *record.Instance) bool) {
		for key, inst := range record.Instances.ScanAfter(v, s.getKeyPrefix(), after) {
			if s.matches(v, inst) && !yield(key, inst) {
				return
			}
		}
	}
}

func (s *Server) listInstances(c *requestContext, in *listInput) error {
	selector, err := c.newSelector(&in.Selection)
	if err != nil {
		return err
	}
	// A page can have hundreds of megabytes, so it is sent while it is encoded.
	c.status = http.StatusOK
	writeHeader(c.w, c.status, jsonType)
	// out keeps its first error, and fails only if the client has disconnected.
	out, release := c.newListWriter()
	defer release()
	_, _ = out.WriteString(`{"items":[`)
	var lastKey, next string
	encoder := s.encodingCache.NewListEncoder(c.view, c.principal.CanReadOutput())
	itemCount := 0
	for key, inst := range selector.scan(c.view, in.After) {
		if itemCount == in.Limit {
			next = lastKey
			break
		}
		item, err := encoder.Encode(key, inst)
		if err != nil {
			return err
		}
		if itemCount > 0 {
			_ = out.WriteByte(',')
		}
		if _, err := out.Write(item); err != nil {
			return err
		}
		itemCount, lastKey = itemCount+1, key
	}
	quoted, _ := json.Marshal(next) // A string always encodes.
	_, _ = out.WriteString(`],"next":` + string(quoted) + "}\n")
	return out.Flush()
}

// largeListBufferSize saves system calls in the "List" row of test/bench.
const largeListBufferSize = 256 << 10

var largeListWriters = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, largeListBufferSize) }}

// newListWriter returns a writer with a large buffer if the tenant's share of memory has capacity for it.
func (c *requestContext) newListWriter() (out *bufio.Writer, release func()) {
	lease, ok := c.server.pools.buffers.TryAcquire(c.leases.slot.Tenant, largeListBufferSize)
	if !ok {
		return bufio.NewWriter(slotWriter{c}), func() {}
	}
	out = largeListWriters.Get().(*bufio.Writer)
	out.Reset(slotWriter{c})
	return out, func() {
		out.Reset(nil)
		largeListWriters.Put(out)
		lease.Release()
	}
}
