package store

import (
	"context"
	"errors"
)

// Backend is a durable key-value store with transactions. A read that is not
// permitted is an error, never an empty result.
type Backend interface {
	// Get reads the latest value of one key. A missing key has version 0.
	Get(ctx context.Context, key string) (Pair, error)
	// Wait is Get, once the key's version differs from version or about a second has passed. Its result may be stale.
	Wait(ctx context.Context, key string, version uint64) (Pair, error)
	// Do executes up to MaxOps operations atomically, in order. It returns the pairs that List found, and the key and
	// new version of each Swap. After an error other than ErrConflict or ErrNotLeader, the outcome is unknown.
	Do(ctx context.Context, ops ...Op) ([]Pair, error)
}

// MaxOps is how many operations Consul takes in one transaction.
const MaxOps = 64

// Pair is a key of a back end. Its version changes whenever its value does.
type Pair struct {
	Key     string
	Value   []byte
	Version uint64
}

// Op is one operation of a back end's transaction.
type Op struct {
	Verb    Verb
	Key     string
	Value   []byte
	Version uint64
}

// Verb is the type of an Op.
type Verb int

// The operations of a transaction.
const (
	List         Verb = iota // read every key that starts with Key, in order
	Set                      // store Value
	Swap                     // store Value if the key is at Version, else fail with ErrConflict
	Delete                   // remove Key, if it exists
	DeletePrefix             // remove every key that starts with Key
	Fence                    // fail with ErrNotLeader unless Key is the token of the lock's lease
)

var (
	// ErrConflict is returned for a Swap whose key is no longer at Op.Version.
	ErrConflict = errors.New("compare-and-swap failed: another controller changed the key")
	// ErrNotLeader is returned for a write from a term that has ended.
	ErrNotLeader = errors.New("this controller's term as leader has ended")
)
