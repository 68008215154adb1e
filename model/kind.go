package model

import "strings"

// Kind is the type of a document, as its kind field names it.
type Kind string

// The kinds of document.
const (
	KindFamily   Kind = "Family"
	KindInstance Kind = "Instance"
	KindTenant   Kind = "Tenant"
	KindSettings Kind = "Settings"
)

// Kinds lists the kinds of document, each after those that it may depend on.
func Kinds() []Kind { return []Kind{KindSettings, KindTenant, KindFamily, KindInstance} }

// Key identifies a document of any kind. The Ref of a family or a tenant has only a Name, and that of the settings is empty.
type Key struct {
	Kind Kind
	Ref  Ref
}

// String returns the name used in messages, such as "instance local/redis/cache".
func (k Key) String() string {
	kind := strings.ToLower(string(k.Kind))
	switch {
	case k.Ref == Ref{}:
		return kind
	case k.Ref == Ref{Name: k.Ref.Name}:
		return kind + " " + k.Ref.Name
	case k.Ref.Tenant == DefaultTenant:
		return kind + " " + k.Ref.String()
	}
	return kind + " " + k.Ref.String() + " of tenant " + k.Ref.Tenant
}
