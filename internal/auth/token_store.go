package auth

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// tokenPrefix lets secret scanners recognise a token: rgt_ID_SECRET.
const tokenPrefix = "rgt_"

// NewToken generates a token with the name, role, tenant and expiry of spec. It
// returns the record to store, and the bearer token, of which that has only the hash.
func NewToken(spec *model.Token, now time.Time) (stored *record.Token, token string) {
	doc := model.Token{
		ID: model.NewID(), Name: spec.Name, Role: spec.Role, Tenant: cmp.Or(spec.Tenant, model.DefaultTenant),
		Created: now.Truncate(time.Millisecond), Expires: spec.Expires,
	}
	token = tokenPrefix + doc.ID + "_" + secret.Generate()
	hash := sha256.Sum256([]byte(token))
	return &record.Token{Token: doc, Hash: hash[:]}, token
}

// PutToken stores a new token, and records that it was issued, so that a restore keeps its revocation.
func PutToken(tx *store.Txn, token *record.Token) {
	record.Tokens.Put(tx, token.ID, token)
	record.IssuedTokens.Put(tx, token.ID, &record.IssuedToken{})
}

// ListTokens returns every stored token without its secret, oldest first.
func ListTokens(v store.View) []model.Token {
	tokens := []model.Token{}
	for _, stored := range record.Tokens.Scan(v, "") {
		tokens = append(tokens, stored.Token)
	}
	slices.SortStableFunc(tokens, func(a, b model.Token) int { return a.Created.Compare(b.Created) })
	return tokens
}

// RevokeTenantTokens deletes a tenant's tokens, and fails unless that leaves one of store.MaxKeys for the tenant's record.
func RevokeTenantTokens(tx *store.Txn, tenant string) error {
	tokens := slices.DeleteFunc(ListTokens(tx), func(t model.Token) bool { return t.Tenant != tenant })
	if len(tokens) >= store.MaxKeys {
		return model.Errorf(model.CodeConflict, "it has %d tokens, and its deletion can revoke at most %d: revoke the others first", len(tokens), store.MaxKeys-1)
	}
	for _, token := range tokens {
		record.Tokens.Delete(tx, token.ID)
	}
	return nil
}
