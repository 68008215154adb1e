package model

import (
	"crypto/rand"
	"encoding/hex"
	"strings"
)

// DefaultTenant always exists, and owns the instances that name no tenant.
const DefaultTenant = "default"

// MaxNameLength is the length of the longest DNS label.
const MaxNameLength = 63

// Ref names an instance. Each tenant has its own names.
type Ref struct {
	Tenant   string `json:"tenant"`
	Location string `json:"location"`
	Family   string `json:"family"`
	Name     string `json:"name"`
}

// String returns the name without the tenant: location/family/name.
func (r Ref) String() string { return r.Location + "/" + r.Family + "/" + r.Name }

// Key returns the name that is unique across tenants: tenant/location/family/name.
func (r Ref) Key() string { return r.Tenant + "/" + r.Location + "/" + r.Family + "/" + r.Name }

// RefFromKey is the inverse of Ref.Key.
func RefFromKey(key string) (r Ref) {
	r.Tenant, key, _ = strings.Cut(key, "/")
	r.Location, key, _ = strings.Cut(key, "/")
	r.Family, r.Name, _ = strings.Cut(key, "/")
	return r
}

// CheckName returns an error for field unless name is a lower-case DNS label.
func CheckName(field, name string) error {
	switch {
	case name == "":
		return Invalid(field, "a name is required")
	case len(name) > MaxNameLength:
		return Invalid(field, "a name has at most %d characters, not %d", MaxNameLength, len(name))
	case name[0] == '-', name[len(name)-1] == '-', strings.ContainsFunc(name, isInvalidLabelRune):
		return Invalid(field, "%q is not a valid name: use a-z, 0-9 and inner hyphens", name)
	}
	return nil
}

func isInvalidLabelRune(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-'
}

// NewID returns 16 random hex digits, which are safe in every engine's names.
func NewID() string {
	var b [8]byte
	_, _ = rand.Read(b[:]) // Never fails.
	return hex.EncodeToString(b[:])
}
