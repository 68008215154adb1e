package family

import (
	"cmp"
	"maps"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/regent-cp/regent/model"
)

// MaxSecretSize is the size in bytes of the longest secret.
const MaxSecretSize = 16 << 10

// defaultPattern admits only what needs no quoting in any config file or URL.
const defaultPattern = `[A-Za-z0-9_-]{16,}`

func (c *compiler) compileSecrets() {
	c.patterns = map[string]*pattern{}
	for name, spec := range c.family.Secrets {
		c.addFromError(plainName.check("secrets."+name, name))
		source := cmp.Or(spec.Pattern, defaultPattern)
		_, err := chargePattern(source, &c.budget)
		if err == nil {
			c.patterns[name], err = compilePattern(`\A(?:`+source+`)\z`, &c.budget)
		}
		if err != nil {
			c.add("secrets."+name+".pattern", "%v", err)
		}
	}
}

// AllowsSecret reports whether an instance may have a secret of this name.
func (c *Compiled) AllowsSecret(name string) bool {
	return c.patterns[name] != nil || c.family.Workload.EnvSecrets && identifier.pattern.MatchString(name)
}

// CheckSecret validates the name and value of a supplied secret. The error never contains the value.
func (c *Compiled) CheckSecret(name, value string) error {
	field, pattern := "secrets."+name, c.patterns[name]
	switch {
	case !c.AllowsSecret(name) && c.family.Workload.EnvSecrets:
		return identifier.check(field, name)
	case !c.AllowsSecret(name):
		return model.Invalid(field, "family %s has no such secret%s", c.family.Name, fieldErrors{}.suggestName(name, maps.Keys(c.patterns)))
	case value == "" || len(value) > MaxSecretSize:
		return model.Invalid(field, "must have from 1 to %d bytes", MaxSecretSize)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return model.Invalid(field, "must be text in UTF-8, with no NUL")
	case pattern != nil && !new(budget).chargeMatch(pattern.program, value):
		return model.Invalid(field, "%s", describeCostLimit("matching the pattern"))
	case pattern != nil && !pattern.MatchString(value):
		return model.Invalid(field, "must match %s", cmp.Or(c.family.Secrets[name].Pattern, defaultPattern))
	}
	return nil
}

// Outputs expands a workload's outputs with its secrets' values and its ready endpoints. It omits an output that
// references a missing one.
func Outputs(w *model.Workload, secrets map[string]string, endpoints map[string][]string) map[string]string {
	outputs := make(map[string]string, len(w.Outputs))
	for name, text := range w.Outputs {
		if value, ok := Resolve(text, secrets, endpoints); ok {
			outputs[name] = value
		}
	}
	return outputs
}

// Resolve expands a text that references only secrets and endpoints, and reports whether all of them exist.
func Resolve(text model.Text, secrets map[string]string, endpoints map[string][]string) (string, bool) {
	complete := true
	value := text.Expand(func(p model.Part) string {
		value := secrets[p.Name]
		if p.Ref != model.RefSecret {
			value = formatEndpoint(p.Ref, endpoints[p.Name])
		}
		complete = complete && value != ""
		return value
	})
	return value, complete
}

func formatEndpoint(ref model.Reference, all []string) string {
	if len(all) == 0 {
		return ""
	}
	host, port, _ := net.SplitHostPort(all[0]) // Both are empty if it fails.
	switch ref {
	case model.RefEndpointHost:
		return host
	case model.RefEndpointPort:
		return port
	case model.RefEndpointAll:
		return strings.Join(all, ",")
	}
	return all[0]
}
