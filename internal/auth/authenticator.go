package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"strings"
	"time"

	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// ErrUnknownToken means that an Authenticator does not recognise a token.
var ErrUnknownToken = model.Errorf(model.CodeUnauthorized, "the token is not valid")

// ViewLoader returns the store's state. It may block on a linearizable read.
type ViewLoader func() (store.View, error)

// Authenticator checks one type of bearer token.
type Authenticator interface {
	// Authenticate returns the token's principal, or ErrUnknownToken. It calls loadView only if it needs the store.
	Authenticate(token string, loadView ViewLoader) (Principal, error)
}

// Chain is an Authenticator that asks its members in order, until one recognises the token.
type Chain []Authenticator

// Authenticate implements Authenticator.
func (c Chain) Authenticate(token string, loadView ViewLoader) (Principal, error) {
	for _, authenticator := range c {
		if principal, err := authenticator.Authenticate(token, loadView); !errors.Is(err, ErrUnknownToken) {
			return principal, err
		}
	}
	return Principal{}, ErrUnknownToken
}

// AdminTokenAuthenticator accepts the token in api.admin_token_file. It needs
// no store, so that it can restore a lost one.
type AdminTokenAuthenticator struct{ hash [sha256.Size]byte }

// NewAdminTokenAuthenticator returns an Authenticator that accepts only token.
func NewAdminTokenAuthenticator(token string) AdminTokenAuthenticator {
	return AdminTokenAuthenticator{hash: sha256.Sum256([]byte(token))}
}

// Authenticate implements Authenticator.
func (a AdminTokenAuthenticator) Authenticate(token string, _ ViewLoader) (Principal, error) {
	if !matchesHash(token, a.hash[:]) {
		return Principal{}, ErrUnknownToken
	}
	return Principal{Method: MethodAdminToken, Name: "admin", Role: model.RoleAdmin}, nil
}

// StoredTokenAuthenticator accepts the unexpired tokens in record.Tokens.
type StoredTokenAuthenticator struct{}

// Authenticate implements Authenticator.
func (StoredTokenAuthenticator) Authenticate(token string, loadView ViewLoader) (Principal, error) {
	v, err := loadView()
	if err != nil {
		return Principal{}, err
	}
	id, _, _ := strings.Cut(strings.TrimPrefix(token, tokenPrefix), "_")
	switch stored := record.Tokens.Get(v, id); {
	case stored == nil || !matchesHash(token, stored.Hash):
		return Principal{}, ErrUnknownToken
	case !stored.Expires.IsZero() && !time.Now().Before(stored.Expires):
		return Principal{}, model.Errorf(model.CodeUnauthorized, "the token expired at %s", stored.Expires.Format(time.RFC3339))
	default:
		return Principal{Method: MethodStoredToken, Name: stored.Name, Role: stored.Role, Tenant: stored.Tenant, TokenID: id, Expires: stored.Expires}, nil
	}
}

func matchesHash(token string, expected []byte) bool {
	hash := sha256.Sum256([]byte(token))
	return token != "" && subtle.ConstantTimeCompare(hash[:], expected) == 1
}
