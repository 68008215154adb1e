package model

import "strings"

// Text is a rendered string: literal parts, and references to values that only
// the engine has. A driver translates the references to its engine's syntax and
// escapes the literals, so no string is interpolated twice.
type Text []Part

// Part is a literal, or a reference if Ref is set.
type Part struct {
	Literal string    `json:"literal,omitempty"`
	Ref     Reference `json:"ref,omitempty"`
	Name    string    `json:"name,omitempty"`
}

// Reference is the type of value that a Part refers to.
type Reference string

// The references allowed in a workload. All but RefBind and RefReplica have a name.
const (
	RefPort    Reference = "ports"   // The number to listen on.
	RefVolume  Reference = "volumes" // The directory's path.
	RefFile    Reference = "files"   // The file's path.
	RefSecret  Reference = "secrets" // The value. Never in an argument.
	RefBind    Reference = "bind"    // The address to listen on.
	RefReplica Reference = "replica" // The replica's index, from 0.
)

// The references allowed only in outputs. The name is a port's.
const (
	RefEndpoint     Reference = "endpoint"      // host:port of the first ready replica.
	RefEndpointHost Reference = "endpoint_host" // Its host.
	RefEndpointPort Reference = "endpoint_port" // Its port.
	RefEndpointAll  Reference = "endpoint_all"  // Every ready replica's host:port, joined by commas.
)

// Literal returns a Text with no references.
func Literal(s string) Text { return Text{{Literal: s}} }

// Expand concatenates the literals and the result of resolve for each reference.
func (t Text) Expand(resolve func(Part) string) string {
	var b strings.Builder
	for _, p := range t {
		if p.Ref == "" {
			b.WriteString(p.Literal)
		} else {
			b.WriteString(resolve(p))
		}
	}
	return b.String()
}

// String formats t for display, with references such as ${ports.http}.
func (t Text) String() string {
	return t.Expand(func(p Part) string {
		return "${" + strings.TrimSuffix(string(p.Ref)+"."+p.Name, ".") + "}"
	})
}
