package api

import (
	"bufio"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"net/http"
	"time"

	"github.com/regent-cp/regent/model"
)

// usageBufferSize is the size of the writes in which a report is sent.
const usageBufferSize = 64 << 10

type usageInput struct {
	From    string   `query:"from" doc:"The first day, in UTC, such as 2027-01-01. The default is the first of the last day's month."`
	To      string   `query:"to" doc:"The last day. The default is today."`
	GroupBy []string `query:"group_by" doc:"Any of tenant, instance and day. The default is all three."`
}

func (s *Server) registerUsageRoutes() {
	ledger := newViewerRoute("list-usage", "GET /v1/usage", "Read the usage ledger")
	ledger.responseBody = newJSONBodySpec[model.List[model.UsageRow]]()
	ledger.flags = returnsReport
	registerRaw(s, ledger, s.listUsage)
	live := newViewerRoute("list-live-usage", "GET /v1/usage/live", "List what running instances use now")
	live.flags = queriesBackend
	registerList(s, live, func(c *requestContext, _ *none) ([]model.LiveUsage, error) {
		tenant, err := c.principal.AuthorizeTenant(c.tenant)
		if err != nil {
			return nil, err
		}
		return s.cfg.Metering.Live(c, tenant)
	})
	profile := newViewerRoute("get-profile", "GET "+instancePath+"/profile", "Get an instance's use and recommended size")
	profile.flags = queriesBackend
	registerGet(s, profile, func(c *requestContext, _ *none) (*model.Profile, error) {
		inst, err := s.cfg.Registry.Lookup(c.view, c.principal, c.getInstanceRef())
		if err != nil {
			return nil, err
		}
		return s.cfg.Metering.Profile(c, inst.Ref)
	})
}

// listUsage sends a report while it encodes it, since it can have hundreds of megabytes.
func (s *Server) listUsage(c *requestContext, in *usageInput) error {
	tenant, err := c.principal.AuthorizeTenant(c.tenant)
	if err != nil {
		return err
	}
	rows, err := s.cfg.Metering.Usage(c, model.UsageQuery{From: in.From, To: in.To, Tenant: tenant, GroupBy: in.GroupBy})
	if err != nil {
		return err
	}
	c.status = http.StatusOK
	writeHeader(c.w, c.status, jsonType)
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(maxWait))
	out := bufio.NewWriterSize(slotWriter{c}, usageBufferSize)
	if err := jsonv2.MarshalWrite(out, model.List[model.UsageRow]{Items: rows}, json.DefaultOptionsV1(), jsonv2.FormatNilSliceAsNull(false)); err != nil {
		return err
	}
	_ = out.WriteByte('\n') // Flush reports any failure.
	return out.Flush()
}
