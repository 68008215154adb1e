package record

import (
	"time"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Tenants holds each tenant by name. The default tenant has a record only while it has limits.
const Tenants store.Table[model.Tenant] = "tenants/"

// Tokens holds each token by id.
const Tokens store.Table[Token] = "tokens/"

// IssuedTokens holds, by id, every token that the store has held. One that is absent from Tokens was revoked,
// unless it is Displaced. Release 0.1.0 preserves unknown tables, so this one is written in format 1 too.
const IssuedTokens store.Table[IssuedToken] = "issued-tokens/"

// TokenGap holds at most one record, whose key is empty: the time between a backup and its restore to a
// store that did not know the cluster. That a token created in it is absent does not show a revocation.
const TokenGap store.Table[Interval] = "token-gap"

// DataKeys holds one record, whose key is empty.
const DataKeys store.Table[WrappedKeys] = "data-keys"

// Token is a token without its secret.
type Token struct {
	model.Token
	// Hash is the SHA-256 of the secret.
	Hash []byte `json:"hash"`
}

// IssuedToken is what a restore needs to tell whether a token was revoked.
type IssuedToken struct {
	// Legacy is true if release 0.1.0 created the token, so that other copies of the store may have no record of it.
	Legacy bool `json:"legacy,omitempty"`
	// Displaced is true if a restore removed the token while it was valid.
	Displaced bool `json:"displaced,omitempty"`
}

// Interval is a range of time.
type Interval struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// WrappedKeys holds the keys that secrets are encrypted with.
type WrappedKeys struct {
	// Copies has one entry for each configured key, which encrypts all of them.
	Copies [][]byte `json:"copies"`
}
