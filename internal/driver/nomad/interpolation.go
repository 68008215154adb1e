package nomad

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/regent-cp/regent/model"
)

// segment is a literal, the name of a variable that Nomad sets, or the name of a secret.
type segment struct{ literal, variable, secret string }

// resolveSegments resolves the references in t whose values are known before the replica is placed.
func (r replicaSpec) resolveSegments(t model.Text) []segment {
	var segments []segment
	for _, p := range t {
		switch p.Ref {
		case model.RefSecret:
			segments = append(segments, segment{secret: p.Name})
		case model.RefPort:
			segments = append(segments, segment{variable: "NOMAD_PORT_" + toVariableSuffix(p.Name)})
		case model.RefFile:
			_, variable := selectFileDirectory(r.Workload.Files[p.Name])
			segments = append(segments, segment{variable: variable}, segment{literal: "/files/" + p.Name})
		case model.RefVolume:
			segments = append(segments, segment{literal: r.volumePath(p.Name)})
		case model.RefReplica:
			segments = append(segments, segment{literal: strconv.Itoa(r.index)})
		case model.RefBind:
			segments = append(segments, r.bindSegment())
		default:
			segments = append(segments, segment{literal: p.Literal})
		}
	}
	return segments
}

func (r replicaSpec) bindSegment() segment {
	switch ports := sortedKeys(r.Workload.Ports); {
	case r.cfg.TaskDriver == Docker:
		return segment{literal: "0.0.0.0"}
	case len(ports) == 0:
		return segment{literal: "127.0.0.1"}
	default:
		return segment{variable: "NOMAD_IP_" + toVariableSuffix(ports[0])}
	}
}

// toVariableSuffix formats a port's label as Nomad does in the names of variables.
func toVariableSuffix(label string) string { return strings.ReplaceAll(label, "-", "_") }

// selectFileDirectory returns the task directory for a file, and the variable with its path. A file with a
// secret goes in the in-memory directory, which Nomad's API cannot read.
func selectFileDirectory(content model.Text) (directory, variable string) {
	if hasSecret(content) {
		return "secrets", "NOMAD_SECRETS_DIR"
	}
	return "local", "NOMAD_TASK_DIR"
}

func hasSecret(t model.Text) bool {
	return slices.ContainsFunc(t, func(p model.Part) bool { return p.Ref == model.RefSecret })
}

// configEscaper writes HCL's two special characters as expressions. Doubling
// them is not enough, since a literal may end just before a reference.
var configEscaper = strings.NewReplacer("$", `${"$"}`, "%", `${"%"}`)

// formatConfigValue formats segments for a task's config, which Nomad evaluates as HCL.
func formatConfigValue(segments []segment) string {
	return joinSegments(segments, configEscaper.Replace)
}

// formatEnvValue formats segments for a task's env, if that can hold them: it has no escape, and no secrets.
func formatEnvValue(segments []segment) (value string, ok bool) {
	if slices.ContainsFunc(segments, func(p segment) bool { return p.secret != "" || strings.Contains(p.literal, "$") }) {
		return "", false
	}
	return joinSegments(segments, func(s string) string { return s }), true
}

func joinSegments(segments []segment, escape func(string) string) string {
	var b strings.Builder
	for _, p := range segments {
		if p.variable != "" {
			b.WriteString("${" + p.variable + "}")
		}
		b.WriteString(escape(p.literal))
	}
	return b.String()
}

// formatOperand formats p as a value in a Go template whose dot is the task's Variable.
func (p segment) formatOperand() string {
	switch {
	case p.variable != "":
		return fmt.Sprintf("(env %q)", p.variable)
	case p.secret != "":
		return fmt.Sprintf("(index . %q).Value", p.secret)
	}
	return strconv.Quote(p.literal)
}

// formatTemplate formats segments as a file's template, which Nomad rejects if it is empty.
func formatTemplate(segments []segment) string {
	if len(segments) == 0 {
		segments = []segment{{}}
	}
	var b strings.Builder
	for _, p := range segments {
		if p.literal != "" && !strings.Contains(p.literal+"{", "{{") {
			b.WriteString(p.literal)
		} else {
			b.WriteString("{{ " + p.formatOperand() + " }}")
		}
	}
	return b.String()
}

// formatEnvTemplateLine formats one variable as a line of an env template.
func formatEnvTemplateLine(name string, segments []segment) string {
	operands := make([]string, len(segments))
	for i, p := range segments {
		operands[i] = p.formatOperand()
	}
	return fmt.Sprintf("%s={{ print %s | toJSON }}\n", name, strings.Join(operands, " "))
}

func quoteShell(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
