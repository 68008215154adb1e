// Package record defines what Regent stores: each table's keys and values.
// Every later release must read all of it.
package record

import (
	"strconv"
	"strings"

	"github.com/regent-cp/regent/internal/store"
	"github.com/regent-cp/regent/model"
)

// The tables that describe instances, by model.Ref.Key.
const (
	Instances store.Table[Instance] = "instances/"
	Plans     store.Table[Plan]     = "plans/"
	Statuses  store.Table[Status]   = "statuses/"
	Storages  store.Table[Storage]  = "storages/"
)

// The tables that describe workloads without an instance, by instance id.
const (
	Tombstones store.Table[Tombstone] = "tombstones/"
	Orphans    store.Table[Orphan]    = "orphans/"
)

// The tables that describe families and locations, by name.
const (
	Families  store.Table[Family]   = "families/"
	Rollouts  store.Table[Rollout]  = "rollouts/"
	Locations store.Table[Location] = "locations/"
)

// FamilyRevisions holds each family as it was saved, by RevisionKey, for as
// long as a pin may name it.
const FamilyRevisions store.Table[model.Family] = "family-revisions/"

// ValueRevisions holds the locations' values in the same way, by RevisionKey
// with an empty name.
const ValueRevisions store.Table[Values] = "value-revisions"

// LiveSettings holds one record, whose key is empty.
const LiveSettings store.Table[Settings] = "settings"

// RevisionKey returns the key NAME/REVISION.
func RevisionKey(name string, revision uint64) string {
	return name + "/" + strconv.FormatUint(revision, 10)
}

// MatchInstanceKey returns the instance key of a store key in any table that describes instances.
func MatchInstanceKey(storeKey string) (string, bool) {
	for _, prefix := range [...]string{string(Instances), string(Plans), string(Statuses), string(Storages), string(Suspensions)} {
		if key, ok := strings.CutPrefix(storeKey, prefix); ok {
			return key, true
		}
	}
	return "", false
}

// GetTenantPrefix returns the prefix of the keys of a tenant's instances, or of all instances if tenant is "".
func GetTenantPrefix(tenant string) string {
	if tenant == "" {
		return ""
	}
	return tenant + "/"
}

// ListChangedInstances returns the keys of the instances whose records may differ
// between since and v: those of one tenant, or of all if tenant is "".
func ListChangedInstances(v store.View, since *store.State, tenant string) map[string]struct{} {
	keys, prefix := map[string]struct{}{}, GetTenantPrefix(tenant)
	for _, changed := range store.ListChangedKeys(v, since) {
		if key, ok := MatchInstanceKey(changed); ok && strings.HasPrefix(key, prefix) {
			keys[key] = struct{}{}
		}
	}
	return keys
}
