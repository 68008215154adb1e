package model

import "time"

// Cluster describes the controllers that share a store.
type Cluster struct {
	// ID and Epoch are those of the store's state.
	ID    string `json:"id"`
	Epoch uint64 `json:"epoch"`
	// Store is "consul" or "embedded".
	Store string `json:"store"`
	// StoreFormat is the store's format version, or 0 before the store is loaded.
	StoreFormat int `json:"store_format,omitempty"`
	// StoreFormatBlockers names the controllers of older releases that prevent an upgrade of StoreFormat.
	StoreFormatBlockers []string `json:"store_format_blockers,omitempty"`
	// Leader is the name of the controller that holds the lock, if any does.
	Leader      string       `json:"leader"`
	LeaderSince time.Time    `json:"leader_since,omitzero"`
	Controllers []Controller `json:"controllers"`
	// Problems lists what an admin should fix, such as a duplicate controller name.
	Problems []string `json:"problems"`
}

// Controller is one `regent serve` process.
type Controller struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// MaxStoreFormat is the highest store format that it reads. Release 0.1.0 reads format 1, and reports none.
	MaxStoreFormat int `json:"max_store_format,omitempty"`
	// ClusterID is the id of the cluster that it last loaded, in this run or an earlier one.
	ClusterID string `json:"cluster_id,omitempty"`
	// API is the address of its REST API.
	API string `json:"api,omitempty"`
	// Monitoring is the host:port at which other controllers reach its monitoring port.
	Monitoring string    `json:"monitoring,omitempty"`
	Locations  []string  `json:"locations"`
	Started    time.Time `json:"started,omitzero"`
	Leader     bool      `json:"leader"`
	// Problems lists the problems that this controller reports about itself.
	Problems []string `json:"problems,omitempty"`
	// Silent is true if the controller has stopped reporting. It is removed from the list soon after.
	Silent bool `json:"silent,omitempty"`
}

// RestoreReport describes the effect of a restore on credentials.
type RestoreReport struct {
	// RestoredTokens lists the tokens that the restore made valid. The replaced store had no record of their revocation.
	RestoredTokens []Token `json:"restored_tokens"`
	// RevokedTokens lists the tokens in the backup that were revoked since, and stay revoked.
	RevokedTokens []Token `json:"revoked_tokens"`
	// RevertedSecrets lists the secrets that were set or rotated since the backup, and now have its values.
	RevertedSecrets []RevertedSecrets `json:"reverted_secrets"`
	// WrongSecretsKey is true if the secrets key of the responding controller does not decrypt the backup.
	WrongSecretsKey bool `json:"wrong_secrets_key,omitempty"`
}

// RevertedSecrets names secrets of one instance.
type RevertedSecrets struct {
	Ref
	Secrets []string `json:"secrets"`
}
