package registry

import (
	"cmp"
	"context"
	"time"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/validation"
	"github.com/regent-cp/regent/model"
)

// CreateToken creates a token. Only this result holds its secret.
func (r *Registry) CreateToken(ctx context.Context, caller auth.Principal, spec *model.Token, opts Options) (zero Result[model.Token], err error) {
	now := time.Now().UTC()
	if err := cmp.Or(caller.Authorize(model.RoleAdmin), validation.ValidateToken(spec, now)); err != nil {
		return zero, err
	}
	stored, token := auth.NewToken(spec, now)
	doc := stored.Token
	if !opts.DryRun {
		doc.Token = token
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Token], error) {
		if getTenant(tx, doc.Tenant) == nil {
			return zero, model.Invalid("tenant", "there is no tenant %q", doc.Tenant)
		}
		auth.PutToken(tx, stored)
		return Result[model.Token]{Document: &doc, Action: model.ActionCreate}, nil
	})
}

// DeleteToken revokes a token.
func (r *Registry) DeleteToken(ctx context.Context, caller auth.Principal, id string, opts Options) (Result[model.Token], error) {
	if err := caller.Authorize(model.RoleAdmin); err != nil {
		return Result[model.Token]{}, err
	}
	return commitWrite(ctx, r, opts, func(tx *store.Txn) (Result[model.Token], error) {
		stored := record.Tokens.Get(tx, id)
		if stored == nil {
			// The id is not repeated, in case it is really a token.
			return Result[model.Token]{}, model.Errorf(model.CodeNotFound, "there is no token with that id")
		}
		record.Tokens.Delete(tx, id)
		return Result[model.Token]{Document: &stored.Token, Action: model.ActionDelete}, nil
	})
}
