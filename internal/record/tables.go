package record

import "github.com/regent-cp/regent/internal/store"

// Tables lists every table, so that the store can reject a record that does not decode.
func Tables() []store.AnyTable {
	return []store.AnyTable{
		Instances, Plans, Statuses, Storages, Suspensions, Tombstones, Orphans, Families, Rollouts, Locations,
		FamilyRevisions, ValueRevisions, LiveSettings, Sources, Tenants, Tokens, IssuedTokens, TokenGap, DataKeys,
		ClusterOrigin,
	}
}
