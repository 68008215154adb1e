package registry

import (
	"context"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/auth"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/secret"
	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// Restore replaces the store with a backup. It keeps the revocations of tokens and the removals of secrets
// keys, and reports the credentials that it makes valid again. The caller must require the role admin.
func (r *Registry) Restore(ctx context.Context, backup io.Reader, force bool) (*model.RestoreReport, error) {
	var m *restoreMerge
	err := r.cfg.Store.RestoreAndMerge(ctx, backup, force, func(replacement store.Replacement) []func(*store.Txn) error {
		m = planRestoreMerge(replacement, r.cfg.Keys, time.Now().UTC())
		return append(m.writes, func(tx *store.Txn) error {
			record.ClusterOrigin.Put(tx, "", &record.Origin{Command: record.OriginRestore})
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return &m.report, nil
}

// MergeSnapshot is store.Config.Merge. It does for a Consul snapshot what Restore does for a backup, and logs the report.
func MergeSnapshot(keys *secret.Keyring, log *zap.Logger) store.MergeFunc {
	return func(replacement store.Replacement) []func(*store.Txn) error {
		m := planRestoreMerge(replacement, keys, time.Now().UTC())
		for _, token := range m.report.RevokedTokens {
			log.Info("a token in the restored snapshot stays revoked", zap.String("id", token.ID), zap.String("name", token.Name))
		}
		for _, token := range m.report.RestoredTokens {
			log.Warn("the restored snapshot makes a token valid again", zap.String("id", token.ID), zap.String("name", token.Name))
		}
		for _, reverted := range m.report.RevertedSecrets {
			log.Warn("the restored snapshot has older values of an instance's secrets; rotate them again",
				zap.Stringer("instance", reverted.Ref), zap.Strings("secrets", reverted.Secrets))
		}
		return m.writes
	}
}

// restoreMerge is the writes to make on a restored state, and their report.
type restoreMerge struct {
	store.Replacement
	writes []func(*store.Txn) error
	report model.RestoreReport
}

func planRestoreMerge(replacement store.Replacement, keys *secret.Keyring, now time.Time) *restoreMerge {
	m := &restoreMerge{Replacement: replacement, report: model.RestoreReport{
		RestoredTokens: []model.Token{}, RevokedTokens: []model.Token{}, RevertedSecrets: []model.RevertedSecrets{},
	}}
	m.mergeRestoredTokens()
	m.mergeTokenGap(now)
	if m.Previous != nil {
		m.mergePreviousTokens()
		m.listRevertedSecrets()
	}
	// Wrap removes the copies of the data keys that a removed secrets key opens.
	if m.report.WrongSecretsKey = keys.Check(m.Restored) != nil; !m.report.WrongSecretsKey && m.hasOtherDataKeys() {
		m.writes = append(m.writes, keys.Wrap)
	}
	return m
}

func (m *restoreMerge) hasOtherDataKeys() bool {
	return m.Previous == nil || !record.EqualJSON(record.DataKeys.Get(m.Previous, ""), record.DataKeys.Get(m.Restored, ""))
}

func (m *restoreMerge) putIssuedToken(id string, issued record.IssuedToken) {
	m.writes = append(m.writes, func(tx *store.Txn) error {
		record.IssuedTokens.Put(tx, id, &issued)
		return nil
	})
}

// isRevoked reports whether v has a record that a token was issued and then revoked.
func isRevoked(v store.View, id string) bool {
	issued := record.IssuedTokens.Get(v, id)
	return issued != nil && !issued.Displaced && record.Tokens.Get(v, id) == nil
}

// wasRevoked reports whether the previous state knows that a token which it lacks was revoked.
func (m *restoreMerge) wasRevoked(token model.Token, legacy bool) bool {
	if m.Previous == nil {
		return false
	}
	if record.IssuedTokens.Get(m.Previous, token.ID) != nil || !legacy {
		return isRevoked(m.Previous, token.ID)
	}
	// Release 0.1.0 kept no record, but a token leaves its cluster's store only by a revocation.
	gap := record.TokenGap.Get(m.Previous, "")
	inGap := gap != nil && token.Created.After(gap.From) && token.Created.Before(gap.To)
	return m.Previous.Cluster() == m.Restored.Cluster() && !inGap
}

// mergeRestoredTokens deletes the restored tokens that were revoked, and lists those that become valid.
func (m *restoreMerge) mergeRestoredTokens() {
	for _, token := range auth.ListTokens(m.Restored) {
		issued := record.IssuedTokens.Get(m.Restored, token.ID)
		legacy := issued == nil || issued.Legacy
		m.putIssuedToken(token.ID, record.IssuedToken{Legacy: legacy})
		switch valid := m.Previous != nil && record.Tokens.Get(m.Previous, token.ID) != nil; {
		case !valid && m.wasRevoked(token, legacy):
			m.report.RevokedTokens = append(m.report.RevokedTokens, token)
			m.writes = append(m.writes, func(tx *store.Txn) error {
				record.Tokens.Delete(tx, token.ID)
				return nil
			})
		case !valid || m.PreviousIsStale:
			m.report.RestoredTokens = append(m.report.RestoredTokens, token)
		}
	}
}

// mergePreviousTokens records, for a later restore, which of the tokens that the restored state lacks were revoked.
func (m *restoreMerge) mergePreviousTokens() {
	ids := slices.AppendSeq(slices.Collect(record.IssuedTokens.Keys(m.Previous, "")), record.Tokens.Keys(m.Previous, ""))
	for _, id := range ids {
		if record.Tokens.Get(m.Restored, id) == nil && !isRevoked(m.Restored, id) {
			m.putIssuedToken(id, record.IssuedToken{Displaced: !isRevoked(m.Previous, id)})
		}
	}
}

// mergeTokenGap sets record.TokenGap to the interval that neither of the two states covers.
func (m *restoreMerge) mergeTokenGap(now time.Time) {
	gap := &record.Interval{From: m.Taken, To: now}
	if restored := record.TokenGap.Get(m.Restored, ""); restored != nil {
		gap.From = restored.From
	}
	if m.Previous != nil && m.Previous.Cluster() == m.Restored.Cluster() {
		if previous := record.TokenGap.Get(m.Previous, ""); previous == nil {
			gap = nil
		} else if gap.To = previous.To; previous.From.After(gap.From) {
			gap.From = previous.From
		}
	}
	m.writes = append(m.writes, func(tx *store.Txn) error {
		if gap == nil {
			record.TokenGap.Delete(tx, "")
		} else {
			record.TokenGap.Put(tx, "", gap)
		}
		return nil
	})
}

// listRevertedSecrets lists the secrets whose restored values differ from those in the previous state.
func (m *restoreMerge) listRevertedSecrets() {
	compare := func(key string, ref model.Ref) {
		previous := getStoredSecrets(m.Previous, key)
		var names []string
		for name, restored := range getStoredSecrets(m.Restored, key) {
			if current, ok := previous[name]; ok && !current.SameVersion(restored) {
				names = append(names, name)
			}
		}
		if slices.Sort(names); len(names) > 0 {
			m.report.RevertedSecrets = append(m.report.RevertedSecrets, model.RevertedSecrets{Ref: ref, Secrets: names})
		}
	}
	for key, instance := range record.Instances.Scan(m.Restored, "") {
		compare(key, instance.Ref)
	}
	for key, storage := range record.Storages.Scan(m.Restored, "") {
		if record.Instances.Get(m.Restored, key) == nil {
			compare(key, storage.Ref)
		}
	}
}

// getStoredSecrets returns the secrets of an instance, or those that it left with its released volumes.
func getStoredSecrets(v store.View, key string) map[string]record.Secret {
	if instance := record.Instances.Get(v, key); instance != nil {
		return instance.Secrets
	}
	if storage := record.Storages.Get(v, key); storage != nil && storage.Released != nil {
		return storage.Released.Secrets
	}
	return nil
}
