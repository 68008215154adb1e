package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// The controller that made the last commit has a current cache, so it would win every later compare-and-swap. After a
// conflict a controller therefore enqueues a ticket, and the others wait until it has committed. Tickets provide
// fairness only; safety does not depend on them.
const (
	minTicketTimeout = 50 * time.Millisecond
	maxTicketTimeout = time.Second
)

// commitTicket is a controller's entry in the commit queue.
type commitTicket struct {
	writerID string
	// timeout is how long the other controllers wait, in case the writer has died.
	timeout time.Duration
	version uint64
}

// parseTickets returns the tickets among pairs, oldest first.
func parseTickets(pairs []Pair) []commitTicket {
	var tickets []commitTicket
	for _, p := range pairs {
		if writer, ok := strings.CutPrefix(p.Key, ticketPrefix); ok {
			timeout, _ := time.ParseDuration(string(p.Value))
			tickets = append(tickets, commitTicket{writer, min(timeout, maxTicketTimeout), p.Version})
		}
	}
	slices.SortFunc(tickets, func(a, b commitTicket) int { return cmp.Compare(a.version, b.version) })
	return tickets
}

// enqueueTicket joins the queue and syncs the cache. A controller that conflicts repeatedly has high latency, so its
// ticket's timeout doubles with each further conflict.
func (c *committer) enqueueTicket(ctx context.Context) error {
	c.hasTicket = true
	timeout := min(minTicketTimeout<<min(max(c.conflictCount-2, 0), 5), maxTicketTimeout)
	return c.syncJournal(ctx, nil, Op{Verb: Set, Key: ticketPrefix + c.writerID, Value: []byte(timeout.String())})
}

// cancelTicket deletes this controller's ticket when it has nothing to commit.
func (c *committer) cancelTicket(ctx context.Context) {
	if c.hasTicket && c.lastFailure.Load() == nil {
		// A ticket that is not deleted delays the other controllers by one timeout.
		_, _ = c.sendOps(ctx, []Op{{Verb: Delete, Key: ticketPrefix + c.writerID}})
		c.conflictCount, c.hasTicket = 0, false
	}
}

// waitForTicket blocks until no ticket precedes this controller's, or returns the writer whose ticket has expired.
func (c *committer) waitForTicket(ctx context.Context) (expiredWriter string, err error) {
	for enqueued := false; ; {
		c.mu.Lock()
		tickets, changed := c.tickets, c.changed
		c.mu.Unlock()
		if len(tickets) == 0 || tickets[0].writerID == c.writerID {
			return "", nil
		}
		if !enqueued && !slices.ContainsFunc(tickets, func(t commitTicket) bool { return t.writerID == c.writerID }) {
			if err := c.enqueueTicket(ctx); err != nil {
				return "", err
			}
			enqueued = true
			continue
		}
		select {
		case <-changed:
			enqueued = false
		case <-time.After(tickets[0].timeout):
			return tickets[0].writerID, nil
		case <-ctx.Done():
			return "", errStopped
		}
	}
}

// buildTicketOps returns operations that delete this controller's ticket and an expired one, and read the queue.
func (c *committer) buildTicketOps(expiredWriter string) []Op {
	var ops []Op
	if c.hasTicket {
		ops = append(ops, Op{Verb: Delete, Key: ticketPrefix + c.writerID})
	}
	if expiredWriter != "" {
		ops = append(ops, Op{Verb: Delete, Key: ticketPrefix + expiredWriter})
	}
	return append(ops, Op{Verb: List, Key: ticketPrefix})
}
