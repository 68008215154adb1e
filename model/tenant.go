package model

import "time"

// Tenant is a team with its own instances, names and quota.
type Tenant struct {
	Kind  Kind   `json:"kind,omitempty"`
	Name  string `json:"name,omitempty"`
	Quota Quota  `json:"quota,omitzero"`
	// Locations and Families limit what the tenant may use. Empty means all.
	Locations []string `json:"locations,omitempty"`
	Families  []string `json:"families,omitempty"`

	Revision uint64 `json:"revision,omitempty"`
	Source   string `json:"source,omitempty"`
	Used     *Claim `json:"used,omitempty"`
}

// Quota limits a tenant's total Claim. A nil field means no limit.
type Quota struct {
	Instances *int     `json:"instances,omitempty"`
	CPU       *float64 `json:"cpu,omitempty"`
	MemoryMB  *int64   `json:"memory_mb,omitempty"`
	DiskMB    *int64   `json:"disk_mb,omitempty"`
}

// Claim is the resource total that counts against a Quota.
type Claim struct {
	Instances int     `json:"instances,omitempty"`
	CPU       float64 `json:"cpu,omitempty"`
	MemoryMB  int64   `json:"memory_mb,omitempty"`
	DiskMB    int64   `json:"disk_mb,omitempty"`
}

// Role is what a token may do.
type Role string

// The roles.
const (
	RoleAdmin  Role = "admin"
	RoleEditor Role = "editor"
	RoleViewer Role = "viewer"
)

// Token is an API bearer token.
type Token struct {
	ID      string    `json:"id,omitempty"`
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Tenant  string    `json:"tenant,omitempty"`
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Token is the secret value. It is returned only when the token is created.
	Token string `json:"token,omitempty"`
}
