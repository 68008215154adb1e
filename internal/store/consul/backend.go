// Package consul keeps the store in Consul's key-value store, and elects the
// leader with a Consul session.
package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/regent-cp/regent/internal/store"
)

// waitTime is short because a snapshot restore may not wake a blocking query.
const waitTime = time.Second

var errSessionNotFound = errors.New("the session no longer exists")

// Backend is a store.Backend on Consul.
type Backend struct {
	prefix     string
	datacenter string
	lease      time.Duration
	client     *api.Client
	// lockClient has separate connections for the lock's calls, so that they never queue behind data.
	lockClient *api.Client
	closers    []func()
}

// New checks the config and reads its files. It does not contact Consul.
func New(cfg Config) (*Backend, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	b := &Backend{prefix: cfg.prefix() + "/", datacenter: cfg.Datacenter, lease: cfg.lease()}
	for _, client := range []**api.Client{&b.client, &b.lockClient} {
		c, closeIdle, err := cfg.newClient()
		if err != nil {
			return nil, err
		}
		*client, b.closers = c, append(b.closers, closeIdle)
	}
	return b, nil
}

// Close closes idle connections. Call it after the store and the lock have stopped.
func (b *Backend) Close() error {
	for _, closeIdle := range b.closers {
		closeIdle()
	}
	return nil
}

// Prefix returns the prefix of the store's keys, with its trailing slash.
func (b *Backend) Prefix() string { return b.prefix }

// Client returns the Consul client, for reading what is not the store's.
func (b *Backend) Client() *api.Client { return b.client }

// Fenced runs fewer than store.MaxOps operations in one transaction, or fails with
// store.ErrNotLeader if the lease with the given token has lost the lock.
func (b *Backend) Fenced(ctx context.Context, token string, ops api.TxnOps) error {
	_, err := runTransaction(ctx, b.client, append(api.TxnOps{b.buildFenceOp(token)}, ops...)...)
	return err
}

func (b *Backend) buildFenceOp(session string) *api.TxnOp {
	if session == "" {
		session = "none" // An empty one would pass while nobody holds the lock.
	}
	return b.buildOp(leaderKey, api.KVTxnOp{Verb: api.KVCheckSession, Session: session})
}

func (b *Backend) buildOp(key string, op api.KVTxnOp) *api.TxnOp {
	op.Key = b.prefix + key
	return &api.TxnOp{KV: &op}
}

// Get implements store.Backend.
func (b *Backend) Get(ctx context.Context, key string) (store.Pair, error) {
	return b.get(ctx, key, &api.QueryOptions{RequireConsistent: true})
}

// Wait implements store.Backend.
func (b *Backend) Wait(ctx context.Context, key string, version uint64) (store.Pair, error) {
	return b.get(ctx, key, &api.QueryOptions{WaitIndex: version, WaitTime: waitTime})
}

func (b *Backend) get(ctx context.Context, key string, q *api.QueryOptions) (store.Pair, error) {
	found, _, err := b.client.KV().Get(b.prefix+key, q.WithContext(ctx))
	if err != nil {
		return store.Pair{}, fmt.Errorf("read %s%s from Consul: %w", b.prefix, key, err)
	}
	if found != nil {
		return store.Pair{Key: key, Value: found.Value, Version: found.ModifyIndex}, nil
	}
	// The key is missing or hidden by an ACL. Do distinguishes the two.
	pairs, err := b.Do(ctx, store.Op{Verb: store.List, Key: key})
	if len(pairs) > 0 && pairs[0].Key == key {
		return pairs[0], nil
	}
	return store.Pair{Key: key}, err
}

var verbs = map[store.Verb]api.KVOp{
	store.List:         api.KVGetTree,
	store.Set:          api.KVSet,
	store.Swap:         api.KVCAS,
	store.Delete:       api.KVDelete,
	store.DeletePrefix: api.KVDeleteTree,
}

// Do implements store.Backend.
func (b *Backend) Do(ctx context.Context, ops ...store.Op) ([]store.Pair, error) {
	txn := make(api.TxnOps, 0, len(ops)+1)
	var swapped []string
	for _, op := range ops {
		if op.Verb == store.Fence {
			txn = append(txn, b.buildFenceOp(op.Key))
			continue
		}
		if op.Verb == store.Swap {
			swapped = append(swapped, op.Key)
		}
		txn = append(txn, b.buildOp(op.Key, api.KVTxnOp{Verb: verbs[op.Verb], Value: op.Value, Index: op.Version}))
	}
	if len(ops) > 0 && ops[0].Verb == store.List {
		txn = append(txn, b.buildPermissionCheck(ops[0].Key))
	}
	results, err := runTransaction(ctx, b.client, txn...)
	if err != nil {
		return nil, err
	}
	var pairs []store.Pair
	for _, r := range results {
		// Every write reports its key too, without the value.
		if key := strings.TrimPrefix(r.Key, b.prefix); len(r.Value) > 0 || slices.Contains(swapped, key) {
			pairs = append(pairs, store.Pair{Key: key, Value: r.Value, Version: r.ModifyIndex})
		}
	}
	return pairs, nil
}

// buildPermissionCheck fails a transaction if the token has no permission under prefix. A denied read returns an
// empty result, but a denied check is an error.
func (b *Backend) buildPermissionCheck(prefix string) *api.TxnOp {
	return b.buildOp(prefix+"\x01", api.KVTxnOp{Verb: api.KVCheckNotExists})
}

// runTransaction runs a transaction, and returns the keys that it reports.
func runTransaction(ctx context.Context, client *api.Client, ops ...*api.TxnOp) ([]*api.KVPair, error) {
	ok, response, _, err := client.Txn().Txn(ops, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("run a Consul transaction of %d operations: %w", len(ops), err)
	}
	if !ok {
		return nil, convertTxnErrors(ops, response.Errors)
	}
	pairs := make([]*api.KVPair, 0, len(response.Results))
	for _, r := range response.Results {
		if r.KV != nil {
			pairs = append(pairs, r.KV)
		}
	}
	return pairs, nil
}

// isRateLimited reports whether err is a 429 from Consul, or from a proxy in front of it.
func isRateLimited(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && status.Code == http.StatusTooManyRequests
}

// isRetryable reports whether err is a transport error, a server error or a rate limit.
func isRetryable(err error) bool {
	if status, ok := errors.AsType[api.StatusError](err); ok {
		return status.Code >= http.StatusInternalServerError || isRateLimited(err)
	}
	return err != nil
}

// convertTxnErrors returns the error for a transaction that was rolled back. Consul reports every failed operation,
// and any other cause takes precedence over store.ErrConflict.
func convertTxnErrors(ops api.TxnOps, failures api.TxnErrors) error {
	if len(failures) == 0 {
		return errors.New("transaction rolled back by Consul with no error details")
	}
	for _, f := range failures {
		var op api.KVTxnOp
		if f.OpIndex >= 0 && f.OpIndex < len(ops) && ops[f.OpIndex].KV != nil {
			op = *ops[f.OpIndex].KV
		}
		switch {
		case strings.Contains(f.What, "Permission denied"):
			return fmt.Errorf("the Consul token lacks a permission that Regent's policy grants: %s %s: %s",
				op.Verb, strings.TrimSuffix(op.Key, "\x01"), f.What)
		case op.Verb == api.KVCheckSession:
			return store.ErrNotLeader
		case op.Verb == api.KVLock && strings.Contains(f.What, "invalid session"):
			return errSessionNotFound
		case op.Verb != api.KVCAS && op.Verb != api.KVLock && op.Verb != api.KVUnlock:
			return fmt.Errorf("transaction rolled back by Consul: %s %s: %s", op.Verb, op.Key, f.What)
		}
	}
	return store.ErrConflict
}
