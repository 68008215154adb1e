package httpserver

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// costUnit is the number of request bytes that count as one more connection.
// The limit on connections thereby also limits the memory for headers.
const costUnit = 16 << 10

// largeHeaderRate is how many costUnits a second, beyond each request's first, a listener
// reads of unauthenticated headers. Buffering more would delay accepting other connections.
const largeHeaderRate = 500

var errLargeHeaderRate = errors.New("too many large headers from unauthenticated connections")

// connectionTable keeps the total cost of a listener's connections within a
// limit. It evicts from the owner with the highest cost. Refusing new
// connections instead would let one client lock out all others.
type connectionTable struct {
	limit        int
	largeHeaders *rate.Limiter

	mu        sync.Mutex
	cost      int
	anonymous *owner
	owners    map[string]*owner
}

// owner holds the connections of one authenticated party, or all the unauthenticated ones.
type owner struct {
	name string
	cost int
	// idle and active are in order of insertion. An unauthenticated
	// connection is in active only once it has had a cost above 1.
	idle, active list.List
}

func newConnectionTable(limit int) *connectionTable {
	return &connectionTable{limit: limit, largeHeaders: rate.NewLimiter(largeHeaderRate, largeHeaderRate), anonymous: &owner{}, owners: map[string]*owner{}}
}

// update calls change under the lock, and then closes connections until the cost is within the limit.
func (t *connectionTable) update(change func()) {
	var evicted []*connection
	t.mu.Lock()
	change()
	for t.cost > t.limit {
		c := t.selectConnectionToEvict()
		c.remove()
		evicted = append(evicted, c)
	}
	t.mu.Unlock()
	for _, c := range evicted {
		_ = c.Close() // The server's own Close then fails, harmlessly.
	}
}

// selectConnectionToEvict returns the oldest idle connection of the largest owner, or else its newest active one.
func (t *connectionTable) selectConnectionToEvict() *connection {
	largest := t.anonymous
	for _, o := range t.owners {
		if o.cost > largest.cost {
			largest = o
		}
	}
	// A new client's small request is not evicted while large unauthenticated ones are open.
	if oldest := largest.active.Front(); oldest != nil && largest == t.anonymous {
		return oldest.Value.(*connection)
	}
	if oldest := largest.idle.Front(); oldest != nil {
		return oldest.Value.(*connection)
	}
	return largest.active.Back().Value.(*connection)
}

type limitedListener struct {
	net.Listener
	table *connectionTable
}

func (l limitedListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: accepted, table: l.table, cost: 1}
	l.table.update(func() { c.insert(l.table.anonymous, &l.table.anonymous.idle) })
	return c, nil
}

type connection struct {
	net.Conn
	table *connectionTable
	// readSize counts the bytes read since the connection was last idle.
	readSize atomic.Int64
	// authenticatedCount counts the calls of SetOwner.
	authenticatedCount atomic.Uint64
	// isActive is true from the end of a request's headers until its response is complete.
	isActive atomic.Bool

	// The table's lock guards the rest. owner is nil once the connection has left the table.
	owner   *owner
	queue   *list.List
	element *list.Element
	cost    int
}

type connectionKey struct{}

func getConnection(ctx context.Context) *connection {
	c, _ := ctx.Value(connectionKey{}).(*connection)
	return c
}

func unwrapConnection(c net.Conn) *connection {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*connection)
}

// SetOwner attributes the connection of an authenticated request to the party
// with the given name. It does nothing if ctx is not that of a request to Serve.
func SetOwner(ctx context.Context, name string) {
	c := getConnection(ctx)
	if c == nil {
		return
	}
	c.authenticatedCount.Add(1)
	c.table.update(func() {
		if c.owner == nil || c.owner == c.table.owners[name] {
			return
		}
		c.remove()
		o := c.table.owners[name]
		if o == nil {
			o = &owner{name: name}
			c.table.owners[name] = o
		}
		c.insert(o, &o.active)
	})
}

func (c *connection) insert(o *owner, queue *list.List) {
	c.owner, c.queue, c.element = o, queue, queue.PushBack(c)
	o.cost += c.cost
	c.table.cost += c.cost
}

func (c *connection) remove() {
	o := c.owner
	if o == nil {
		return
	}
	c.queue.Remove(c.element)
	c.owner = nil
	c.table.cost -= c.cost
	if o.cost -= c.cost; o.idle.Len()+o.active.Len() == 0 && o != c.table.anonymous {
		delete(c.table.owners, o.name)
	}
}

func (c *connection) addCost(delta int) {
	if delta == 0 {
		return
	}
	c.table.update(func() {
		if c.owner != nil {
			c.cost += delta
			c.owner.cost += delta
			c.table.cost += delta
		}
		if o := c.table.anonymous; c.owner == o && c.queue == &o.idle && c.cost > 1 {
			c.remove()
			c.insert(o, &o.active)
		}
	})
}

func computeReadCost(readSize int64) int { return int(min(readSize, maxHeaderBytes) / costUnit) }

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	size := c.readSize.Add(int64(n))
	cost := computeReadCost(size) - computeReadCost(size-int64(n))
	if cost > 0 && !c.isActive.Load() && c.authenticatedCount.Load() == 0 && !c.table.largeHeaders.AllowN(time.Now(), cost) {
		_ = c.Close() // The error below ends the connection either way.
		return 0, errLargeHeaderRate
	}
	c.addCost(cost)
	return n, err
}

// CloseWrite lets net/http deliver a response before it closes a connection with an unread body.
func (c *connection) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (c *connection) setState(state http.ConnState) {
	c.isActive.Store(state == http.StateActive)
	if state == http.StateIdle {
		c.addCost(-computeReadCost(c.readSize.Swap(0)))
	}
	c.table.update(func() {
		switch o := c.owner; {
		case state == http.StateClosed, state == http.StateHijacked: // A handler limits the connections that it hijacks.
			c.remove()
		case o != nil && o != c.table.anonymous:
			c.queue.Remove(c.element)
			if c.queue = &o.active; state == http.StateIdle {
				c.queue = &o.idle
			}
			c.element = c.queue.PushBack(c)
		}
	})
}
