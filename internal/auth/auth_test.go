package auth_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/internal/store/storetest"
	"github.com/regent-cp/regent/model"
)

const adminToken = "admin-token-0123456789"

var chain = auth.Chain{auth.NewAdminTokenAuthenticator(adminToken), auth.StoredTokenAuthenticator{}}

func createToken(t *testing.T, s *store.Store, spec model.Token) (id, token string) {
	t.Helper()
	stored, token := auth.NewToken(&spec, time.Now())
	require.NoError(t, s.Write(t.Context(), func(tx *store.Txn) error { auth.PutToken(tx, stored); return nil }))
	return stored.ID, token
}

func authenticate(s *store.Store, token string) (auth.Principal, error) {
	return chain.Authenticate(token, func() (store.View, error) { return s.CachedState(), nil })
}

func TestRoleIncludesOnlyItselfAndLesserRoles(t *testing.T) {
	for role, expected := range map[model.Role][]model.Role{
		"":               nil,
		"root":           nil,
		model.RoleViewer: {model.RoleViewer},
		model.RoleEditor: {model.RoleViewer, model.RoleEditor},
		model.RoleAdmin:  {model.RoleViewer, model.RoleEditor, model.RoleAdmin},
	} {
		var granted []model.Role
		for _, required := range []model.Role{"", "root", model.RoleViewer, model.RoleEditor, model.RoleAdmin} {
			if err := (auth.Principal{Role: role}).Authorize(required); err == nil {
				granted = append(granted, required)
			} else {
				require.Equal(t, model.CodeForbidden, model.CodeOf(err))
			}
		}
		require.Equal(t, expected, granted, "role %q", role)
	}
}

func TestAuthorizeTenant(t *testing.T) {
	admin, viewer := auth.Principal{Role: model.RoleAdmin, Tenant: "red"}, auth.Principal{Role: model.RoleViewer, Tenant: "red"}
	for _, tc := range []struct {
		principal           auth.Principal
		requested, expected string
		expectedCode        model.Code
	}{
		{admin, "", "", ""},
		{admin, "blue", "blue", ""},
		{admin, "blue/edge", "blue/edge", model.CodeInvalid},
		{viewer, "", "red", ""},
		{viewer, "red", "red", ""},
		{viewer, "blue", "red", model.CodeNotFound},
		{auth.Principal{Role: model.RoleEditor}, "", model.DefaultTenant, ""},
		{auth.Principal{}, "", model.DefaultTenant, model.CodeForbidden},
	} {
		tenant, err := tc.principal.AuthorizeTenant(tc.requested)
		require.Equal(t, tc.expectedCode, model.CodeOf(err), "%+v", tc)
		require.Equal(t, tc.expected, tenant, "%+v", tc)
	}
}

func TestOnlyTheAdminTokenWorksWithoutTheStore(t *testing.T) {
	errUnavailable := errors.New("store unavailable")
	failToLoad := func() (store.View, error) { return nil, errUnavailable }
	principal, err := chain.Authenticate(adminToken, failToLoad)
	require.NoError(t, err)
	require.Equal(t, auth.Principal{Method: auth.MethodAdminToken, Name: "admin", Role: model.RoleAdmin}, principal)

	principal, err = chain.Authenticate(adminToken+"x", failToLoad)
	require.ErrorIs(t, err, errUnavailable)
	require.Zero(t, principal)

	_, err = auth.NewAdminTokenAuthenticator("").Authenticate("", failToLoad)
	require.ErrorIs(t, err, auth.ErrUnknownToken)
}

func TestStoredTokenIsValidUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := storetest.Open(t, nil)
		expires := time.Now().Add(time.Minute).UTC()
		id, token := createToken(t, s, model.Token{Name: "ci", Role: model.RoleEditor, Tenant: "red", Expires: expires})
		otherID, _ := createToken(t, s, model.Token{Name: "root", Role: model.RoleAdmin})
		for _, invalid := range []string{"", id, "rgt_" + id + "_", token + "x", strings.Replace(token, id, otherID, 1)} {
			principal, err := authenticate(s, invalid)
			require.ErrorIs(t, err, auth.ErrUnknownToken, invalid)
			require.Zero(t, principal)
		}

		time.Sleep(time.Until(expires) - time.Nanosecond)
		principal, err := authenticate(s, token)
		require.NoError(t, err)
		require.Equal(t, auth.Principal{Method: auth.MethodStoredToken, Name: "ci", Role: model.RoleEditor, Tenant: "red", TokenID: id, Expires: expires}, principal)

		time.Sleep(time.Nanosecond)
		_, err = authenticate(s, token)
		require.Equal(t, model.CodeUnauthorized, model.CodeOf(err))
		require.ErrorContains(t, err, "expired")
	})
}

func TestRevokeTenantTokensKeepsThoseOfOtherTenants(t *testing.T) {
	s, _ := storetest.Open(t, nil)
	revokedID, revoked := createToken(t, s, model.Token{Name: "a", Role: model.RoleViewer, Tenant: "red"})
	keptID, kept := createToken(t, s, model.Token{Name: "b", Role: model.RoleViewer, Tenant: "red-2"})
	require.NoError(t, s.Write(t.Context(), func(tx *store.Txn) error { return auth.RevokeTenantTokens(tx, "red") }))

	_, err := authenticate(s, revoked)
	require.ErrorIs(t, err, auth.ErrUnknownToken)
	require.NotNil(t, record.IssuedTokens.Get(s.CachedState(), revokedID), "a restore needs the record to keep the revocation")
	listed := auth.ListTokens(s.CachedState())
	require.Len(t, listed, 1)
	require.Equal(t, keptID, listed[0].ID)
	require.NotContains(t, fmt.Sprint(listed), kept)
}
