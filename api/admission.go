package api

import (
	"cmp"
	"context"
	"io"
	"runtime"
	"time"

	"github.com/regent-cp/regent/internal/admission"
	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/httpserver"
	"github.com/regent-cp/regent/model"
)

// The limits of one tenant on one controller. All admins together count as one more tenant.
const (
	// maxRequests limits requests in flight, other than watches and logs.
	maxRequests = 1000
	// maxStreams limits open watches and logs.
	maxStreams = 1000
	// maxQueries limits requests that read from the store's back end or from an engine.
	maxQueries = 2
	// adminFactor multiplies maxRequests, maxQueries and the number of CPU slots for admins.
	adminFactor = 3

	// cpuShare is the weight of all of a tenant's CPU slots. A request weighs at
	// least the size of its body, since parsing takes memory in proportion to it.
	cpuShare = 72 << 10
	// bufferShare limits the bytes of decoded bodies and unsent responses.
	bufferShare = 32 << 20
	// maxBufferWeight lets several requests of any size proceed at once.
	maxBufferWeight = bufferShare / 4
	// decodedSizeFactor estimates the size of a decoded body from its length.
	decodedSizeFactor = 16
	// minBufferWeight is the size below which maxRequests is a sufficient limit.
	minBufferWeight = 32 << 10
	// bufferTimeout is less than the listener's timeout for reading a request.
	bufferTimeout = 20 * time.Second
)

// pools holds the resources that tenants share.
type pools struct {
	requests, streams, cpu, buffers, queries, logOpens, reports *admission.Pool
	// cpuSlots is how many requests of one tenant compute at once.
	cpuSlots int64
}

func newPools() pools {
	return pools{
		requests: admission.NewPool(maxRequests*adminFactor, admission.Unlimited),
		streams:  admission.NewPool(maxStreams, admission.Unlimited),
		cpu:      admission.NewPool(cpuShare, 3*cpuShare),
		buffers:  admission.NewPool(bufferShare, 4*bufferShare),
		queries:  admission.NewPool(maxQueries*adminFactor, admission.Unlimited),
		logOpens: admission.NewPool(maxQueries, admission.Unlimited),
		reports:  admission.NewPool(1, 3),
		cpuSlots: int64(min(max(runtime.GOMAXPROCS(0)/2, 1), 8)),
	}
}

// leases holds one request's leases from the pools.
type leases struct {
	slot                           admission.Slot
	request, body, query, response admission.Lease
}

// identifyTenant attributes an authenticated request to its tenant, or to "" for an admin.
func (c *requestContext) identifyTenant() {
	pools := &c.server.pools
	c.leases.slot = admission.Slot{Pool: pools.cpu, Weight: cpuShare / pools.cpuSlots / adminFactor * c.getUnitWeight()}
	if !c.principal.IsAdmin() {
		c.leases.slot.Tenant = c.principal.Tenant
	}
	c.Context = admission.WithSlot(c.Context, &c.leases.slot)
	httpserver.SetOwner(c, c.leases.slot.Tenant)
}

func (c *requestContext) getUnitWeight() int64 {
	if c.principal.IsAdmin() {
		return 1
	}
	return adminFactor
}

// acquireResources reads the body, and returns once the handler may run.
func (c *requestContext) acquireResources() (err error) {
	pools, tenant := &c.server.pools, c.leases.slot.Tenant
	var ok bool
	if c.leases.request, ok = pools.requests.TryAcquire(tenant, c.getUnitWeight()); !ok {
		return model.Errorf(model.CodeBusy, "the limit of %d requests in flight on one controller is reached; try again shortly", maxRequests*adminFactor/c.getUnitWeight())
	}
	if c.route.requestBody.mediaType == binaryType {
		return nil
	}
	if err := c.readBody(); err != nil {
		return err
	}
	switch {
	case c.route.hasFlag(queriesBackend):
		c.leases.query, err = pools.queries.Acquire(c, tenant, c.getUnitWeight())
	case c.route.hasFlag(returnsReport):
		c.leases.query, err = pools.reports.Acquire(c, tenant, 1)
	default:
		c.leases.slot.Weight = max(c.leases.slot.Weight, int64(len(c.requestBody)))
		err = admission.AcquireSlot(c)
	}
	return err
}

func (c *requestContext) releaseResources() {
	admission.ReleaseSlot(c)
	for _, lease := range []*admission.Lease{&c.leases.request, &c.leases.body, &c.leases.query, &c.leases.response} {
		lease.Release()
	}
}

var errBuffersFull = model.Errorf(model.CodeBusy, "too many large requests or responses are in flight; try again shortly")

// reserveBody waits for the memory of a body of the given length.
func (c *requestContext) reserveBody(length int64) (err error) {
	weight := min(length*decodedSizeFactor, maxBufferWeight)
	if weight < minBufferWeight {
		return nil
	}
	ctx, cancel := context.WithTimeout(c, bufferTimeout)
	defer cancel()
	if c.leases.body, err = c.server.pools.buffers.Acquire(ctx, c.leases.slot.Tenant, weight); err != nil {
		return errBuffersFull
	}
	return nil
}

// reserveResponse accounts for a response until the client has read it. It cannot
// wait, since the memory is already allocated. It never rejects the response to a
// committed write, because CodeBusy means that nothing changed.
func (c *requestContext) reserveResponse(size int) error {
	c.leases.body.Release()
	c.leases.query.Release()
	if size < minBufferWeight {
		return nil
	}
	var ok bool
	c.leases.response, ok = c.server.pools.buffers.TryAcquire(c.leases.slot.Tenant, min(int64(size), maxBufferWeight))
	if !ok && (c.route.isRead() || c.options.DryRun) {
		return errBuffersFull
	}
	return nil
}

// runBlocking calls operation without the CPU slot of ctx, and then acquires the slot.
func runBlocking(ctx context.Context, operation func([]byte) (int, error), p []byte) (int, error) {
	admission.ReleaseSlot(ctx)
	n, err := operation(p)
	return n, cmp.Or(admission.AcquireSlot(ctx), err)
}

// slotWriter sends a response that is encoded incrementally. It holds the CPU slot between writes.
type slotWriter struct{ request *requestContext }

func (w slotWriter) Write(p []byte) (int, error) { return runBlocking(w.request, w.request.w.Write, p) }

// slotReader holds the CPU slot of ctx between reads.
type slotReader struct {
	io.ReadCloser
	ctx context.Context
}

func (r slotReader) Read(p []byte) (int, error) { return runBlocking(r.ctx, r.ReadCloser.Read, p) }

type logOpener = func(ctx context.Context, location string, q driver.LogQuery) (io.ReadCloser, error)

// limitLogs limits concurrent calls of open, which may scan a whole log, and
// makes the caller process what it reads in its CPU slot.
func (p *pools) limitLogs(open logOpener) logOpener {
	return func(ctx context.Context, location string, q driver.LogQuery) (io.ReadCloser, error) {
		admission.ReleaseSlot(ctx)
		lease, err := p.logOpens.Acquire(ctx, admission.GetTenant(ctx), 1)
		if err != nil {
			return nil, err
		}
		defer lease.Release()
		output, err := open(ctx, location, q)
		if err != nil {
			return nil, err
		}
		return slotReader{output, ctx}, nil
	}
}
