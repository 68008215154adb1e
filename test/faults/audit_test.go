package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

const leaderKey = "regent/lock/leader"

// leaderOnlyKeys matches what only a leader may store.
var leaderOnlyKeys = regexp.MustCompile(`^(plans|statuses|locations|rollouts)/`)

func isCommit(c *proxiedRequest) bool {
	return bytes.Contains(c.body, []byte(`"Verb":"cas","Key":"regent/head"`))
}

// listChangedKeys returns the records that a call commits.
func listChangedKeys(c *proxiedRequest) []string {
	var ops api.TxnOps
	if !isCommit(c) || json.Unmarshal(c.body, &ops) != nil {
		return nil
	}
	for _, op := range ops {
		if keys, err := store.ListJournalEntryKeys(op.KV.Value); err == nil {
			return keys
		}
	}
	return nil
}

func isLeaderCommit(c *proxiedRequest) bool {
	return slices.ContainsFunc(listChangedKeys(c), leaderOnlyKeys.MatchString)
}

func isHostWrite(c *proxiedRequest) bool {
	return slices.Contains([]string{"/v1/apply", "/v1/remove", "/v1/purge"}, c.URL.Path)
}

// fenceAudit watches the proxies for a write that commits after its term has ended. It
// relies on none of Regent's own checks.
type fenceAudit struct {
	mu         sync.Mutex
	violations []string
	// checked counts the leaders' writes that committed.
	checked int
	// epochs holds the highest epoch that each host has accepted.
	epochs map[string]uint64
}

func (a *fenceAudit) record(ok bool, format string, args ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checked++; !ok {
		a.violations = append(a.violations, fmt.Sprintf(format, args...))
	}
}

func (a *fenceAudit) getViolations() (violations []string, checked int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.violations), a.checked
}

// rewrite edits the operations of a Consul transaction.
func (c *proxiedRequest) rewrite(edit func(api.TxnOps) api.TxnOps) (err error) {
	var ops api.TxnOps
	if err = json.Unmarshal(c.body, &ops); err == nil {
		c.body, err = json.Marshal(edit(ops))
	}
	return err
}

// stripFence takes the session check out of commits.
func stripFence(c *proxiedRequest, next sender) (*http.Response, error) {
	if isCommit(c) {
		err := c.rewrite(func(ops api.TxnOps) api.TxnOps {
			return slices.DeleteFunc(ops, func(op *api.TxnOp) bool { return op.KV.Verb == api.KVCheckSession })
		})
		if err != nil {
			return nil, err
		}
	}
	return next(c)
}

// newConsulRule adds a read of the lock to each of a leader's commits, so that Consul
// itself says who held the lock at the moment that the commit committed.
func (a *fenceAudit) newConsulRule(controller string) rule {
	return func(c *proxiedRequest, next sender) (*http.Response, error) {
		if !isLeaderCommit(c) {
			return next(c)
		}
		err := c.rewrite(func(ops api.TxnOps) api.TxnOps {
			return append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: leaderKey}})
		})
		if err != nil {
			return nil, err
		}
		resp, err := next(c)
		if err != nil || resp.StatusCode != http.StatusOK {
			return resp, err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		var answer api.TxnResponse
		if err == nil {
			err = json.Unmarshal(body, &answer)
		}
		if err != nil {
			return nil, err
		}
		holder := model.Controller{Name: "nobody"}
		if last := answer.Results[len(answer.Results)-1].KV; last.Key == leaderKey && last.Session != "" {
			err = json.Unmarshal(last.Value, &holder)
		}
		a.record(holder.Name == controller, "%s wrote to the store as leader while %s held the lock", controller, holder.Name)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		return resp, err
	}
}

// newHostRule checks that a newHostRule takes no write of an epoch below one that it had already accepted.
func (a *fenceAudit) newHostRule(host string) rule {
	return func(c *proxiedRequest, next sender) (*http.Response, error) {
		var fence driver.FencingToken
		if !isHostWrite(c) || json.Unmarshal(c.body, &fence) != nil {
			return next(c)
		}
		a.mu.Lock()
		accepted := a.epochs[host]
		a.mu.Unlock()
		resp, err := next(c)
		if err == nil && resp.StatusCode/100 == 2 {
			a.record(fence.Epoch >= accepted && fence.Epoch > 0, "host %s took a write of epoch %d after one of %d", host, fence.Epoch, accepted)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.epochs[host] = max(a.epochs[host], fence.Epoch)
		}
		return resp, err
	}
}
