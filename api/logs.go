package api

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/model"
)

type logsInput struct {
	Replica int  `query:"replica" minimum:"0"`
	Tail    int  `query:"tail" minimum:"-1" default:"-1" doc:"How many of the last lines to start with; -1 means all."`
	Follow  bool `query:"follow" doc:"Keep sending what is printed."`
}

func (s *Server) streamLogs(c *requestContext, in *logsInput) error {
	inst, err := s.cfg.Registry.Lookup(c.view, c.principal, c.getInstanceRef())
	if err != nil {
		return err
	}
	masked, err := s.cfg.Keys.ListValuesToMask(c.view, inst)
	if err != nil {
		return err
	}
	ctx, done, err := c.openStream()
	if err != nil {
		return err
	}
	defer done()
	mask := &logMask{server: s, instance: inst, tenant: c.leases.slot.Tenant}
	if err := mask.addValues(masked); err != nil {
		return err
	}
	defer mask.release()
	output, err := s.cfg.Logs(ctx, inst.Location, driver.LogQuery{
		Cluster: c.view.Cluster(), ID: inst.ID, Replica: in.Replica, Tail: in.Tail, Follow: in.Follow,
	})
	switch {
	case errors.Is(err, driver.ErrNoLogs):
		return model.Errorf(model.CodeNotFound, "instance %s, replica %d: %v", inst.Ref, in.Replica, err)
	case err != nil:
		return model.Errorf(model.CodeUnavailable, "read logs in location %s: %v", inst.Location, err)
	}
	defer output.Close()
	c.view = nil // Lets the garbage collector free that state while the stream is open.

	stream, closeStream := c.startStream(ctx, textType)
	defer closeStream()
	if _, err := stream.Write(nil); err != nil {
		return nil
	}
	_, err = io.Copy(stream, secret.MaskReader(&hookReader{output, mask.refresh}, func() []string { return mask.values }))
	return cmp.Or(err, ctx.Err())
}

// secretBytesPerStream is how many bytes of secrets count as one more open
// stream of the tenant. A masker takes up to about 450 bytes for each.
const secretBytesPerStream = 512

// logMask holds every secret that an instance has had since a stream began.
type logMask struct {
	server   *Server
	instance *record.Instance
	values   []string
	// leases hold the streamCount of tenant's streams that the values count as.
	tenant      string
	streamCount int
	leases      []admission.Lease
}

func (m *logMask) refresh() error {
	state := m.server.cfg.Store.CachedState()
	current := record.Instances.Get(state, m.instance.Key())
	if current == nil || current == m.instance || current.ID != m.instance.ID {
		return nil
	}
	values, err := m.server.cfg.Keys.ListValuesToMask(state, current)
	if err != nil {
		return err
	}
	m.instance = current
	return m.addValues(values)
}

// addValues fails, and adds nothing, if the tenant has too few streams left for them.
func (m *logMask) addValues(values []string) error {
	values = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.values, values))))
	size := 0
	for _, value := range values {
		size += len(value)
	}
	if streamCount := size / secretBytesPerStream; streamCount > m.streamCount {
		lease, ok := m.server.pools.streams.TryAcquire(m.tenant, int64(streamCount-m.streamCount))
		if !ok {
			return model.Errorf(model.CodeBusy, "a tenant may have %d watches and logs open on one controller, "+
				"and this log counts as %d for its %d bytes of secrets: close some", maxStreams, 1+streamCount, size)
		}
		m.streamCount, m.leases = streamCount, append(m.leases, lease)
	}
	m.values = values
	return nil
}

func (m *logMask) release() {
	for i := range m.leases {
		m.leases[i].Release()
	}
}

// hookReader calls afterRead after each read, and discards the data if that fails.
type hookReader struct {
	io.Reader
	afterRead func() error
}

func (r *hookReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if hookErr := r.afterRead(); hookErr != nil {
		return 0, hookErr
	}
	return n, err
}
