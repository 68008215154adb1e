package registry_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/registry"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// issueToken creates a token. A legacy one is stored as release 0.1.0 stored it.
func (f *fixture) issueToken(name, tenant string, legacy bool) *model.Token {
	token := lo.Must(f.registry.CreateToken(f.Context(), admin, &model.Token{Name: name, Role: model.RoleViewer, Tenant: tenant}, noOptions)).Document
	require.NoError(f, f.store.Write(f.Context(), func(tx *store.Txn) error {
		if legacy {
			record.IssuedTokens.Delete(tx, token.ID)
		}
		// Created is truncated to a millisecond, in which a test can also take a backup.
		stored := *record.Tokens.Get(tx, token.ID)
		stored.Created = time.Now()
		record.Tokens.Put(tx, token.ID, &stored)
		return nil
	}))
	return token
}

func (f *fixture) revokeToken(token *model.Token) {
	lo.Must(f.registry.DeleteToken(f.Context(), admin, token.ID, noOptions))
}

func (f *fixture) takeBackup() []byte {
	var backup bytes.Buffer
	require.NoError(f, f.store.Backup(f.Context(), &backup))
	return backup.Bytes()
}

// expectRestore restores backup, and compares the names of the tokens that are
// then valid, reported as restored, and reported as revoked.
func (f *fixture) expectRestore(backup []byte, valid, restored, revoked string) *model.RestoreReport {
	f.Helper()
	report := lo.Must(f.registry.Restore(f.Context(), bytes.NewReader(backup), true))
	var actual []string
	for _, tokens := range [][]model.Token{auth.ListTokens(f.readState()), report.RestoredTokens, report.RevokedTokens} {
		var names []string
		for _, token := range tokens {
			names = append(names, token.Name)
		}
		actual = append(actual, strings.Join(names, " "))
	}
	if expected := []string{valid, restored, revoked}; !slices.Equal(actual, expected) {
		f.Fatalf("the valid, restored and revoked tokens are %q, expected %q", actual, expected)
	}
	return report
}

func TestRestoreKeepsRevocations(t *testing.T) {
	t.Parallel()
	for _, legacy := range []bool{false, true} {
		f := newFixture(t)
		f.putTenant("name: gone")
		f.issueToken("kept", "", legacy)
		early := f.issueToken("early", "", legacy)
		f.issueToken("tenant", "gone", legacy)
		first := f.takeBackup()
		late, displaced := f.issueToken("late", "", legacy), f.issueToken("displaced", "", legacy)
		second := f.takeBackup()
		f.revokeToken(early)
		f.revokeToken(late)
		lo.Must(f.registry.DeleteTenant(f.Context(), admin, "gone", noOptions))
		third := f.takeBackup()

		f.expectRestore(first, "kept", "", "early tenant")
		f.expectRestore(first, "kept", "", "early tenant")
		f.expectRestore(second, "kept displaced", "displaced", "early tenant late")
		lo.Must(f.authenticate(displaced.Token))
		f.requireErrorCode(getError(f.authenticate(late.Token)), model.CodeUnauthorized)
		f.revokeToken(displaced)
		f.expectRestore(first, "kept", "", "early tenant")
		f.expectRestore(second, "kept", "", "early tenant late displaced")

		// A store of another cluster knows of no revocation, until a backup shows it one.
		other := newFixture(t)
		other.expectRestore(first, "kept early tenant", "kept early tenant", "")
		other.expectRestore(second, "kept early tenant late displaced", "late displaced", "")
		other = newFixture(t)
		other.expectRestore(third, "kept displaced", "kept displaced", "")
		other.expectRestore(second, "kept displaced", "", "early tenant late")
	}
}

func TestRestoreReportsRevertedSecrets(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	lo.Must(f.putInstance("rotated", ""))
	lo.Must(f.putInstance("unchanged", ""))
	backup, ref := f.takeBackup(), f.getRecord("rotated").Ref
	lo.Must(f.registry.SetSecrets(f.Context(), admin, ref, nil, noOptions))
	reverted := f.expectRestore(backup, "", "", "").RevertedSecrets
	if len(reverted) != 1 || reverted[0].Ref != ref || !slices.Equal(reverted[0].Secrets, []string{"password"}) {
		t.Errorf("the reverted secrets are %+v", reverted)
	}
}

func TestRestoreKeepsASecretsKeyRemoved(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	lo.Must(f.putInstance("a", ""))
	password, removed, newKey := f.getPassword("a"), f.cfg.Keys, strings.Repeat("n", 32)
	beforeRotation := f.takeBackup()
	require.NoError(f, lo.Must(secret.NewKeyring(strings.Repeat("k", 32)+"\n"+newKey)).Sync(f.Context(), f.store))
	duringRotation := f.takeBackup()
	f.configure(registry.Config{Store: f.store, Keys: lo.Must(secret.NewKeyring(newKey))})
	require.NoError(f, f.cfg.Keys.Sync(f.Context(), f.store))

	if f.expectRestore(duringRotation, "", "", "").WrongSecretsKey || f.getPassword("a") != password {
		t.Error("the new key does not open the restored secrets")
	}
	if removed.Check(f.readState()) == nil {
		t.Error("the removed key opens the restored store")
	}
	if !f.expectRestore(beforeRotation, "", "", "").WrongSecretsKey {
		t.Error("a backup that needs the removed key is not reported")
	}
}
