package family

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"

	"github.com/regent-cp/regent/model"
)

// template is one value of a family, split at each ${...}.
type template struct {
	field    string
	segments []segment
}

// segment is an expression, or else a literal or a reference.
type segment struct {
	expression *expression
	part       model.Part
}

// getSoleExpression returns the expression if t consists of exactly one, and otherwise nil.
func (t template) getSoleExpression() *expression {
	if len(t.segments) != 1 {
		return nil
	}
	return t.segments[0].expression
}

// formatLiterals returns t's literals, with a $ for each expression or reference.
func (t template) formatLiterals() string {
	var b strings.Builder
	for _, s := range t.segments {
		b.WriteString(cmp.Or(s.part.Literal, "$"))
	}
	return b.String()
}

// templateContext is the kind of field that a template is in, which determines what it may contain.
type templateContext struct {
	// references lists the roots that are allowed.
	references []string
	// soleExpressionKinds lists the types allowed for an expression that is the whole template.
	soleExpressionKinds []cel.Kind
	expectedType        string
}

var (
	numberKinds = []cel.Kind{cel.IntKind, cel.UintKind, cel.DoubleKind}
	textKinds   = append([]cel.Kind{cel.StringKind, cel.BoolKind}, numberKinds...)

	numberContext   = templateContext{soleExpressionKinds: numberKinds, expectedType: "a number"}
	mapContext      = templateContext{soleExpressionKinds: []cel.Kind{cel.MapKind}, expectedType: "a map"}
	settingContext  = templateContext{}
	argumentContext = templateContext{
		references:          []string{"ports", "volumes", "files", "bind", "replica"},
		soleExpressionKinds: append([]cel.Kind{cel.ListKind}, textKinds...), expectedType: "text, a number or a list",
	}
	processContext = templateContext{references: []string{"ports", "volumes", "files", "bind", "replica", "secrets"}}
	outputContext  = templateContext{references: []string{"endpoints", "ports", "secrets"}}
	headerContext  = templateContext{references: []string{"secrets"}}
)

// referenceRoots returns the first word of each kind of reference.
var referenceRoots = map[string]model.Reference{
	"ports": model.RefPort, "volumes": model.RefVolume, "files": model.RefFile, "secrets": model.RefSecret,
	"bind": model.RefBind, "replica": model.RefReplica, "endpoints": model.RefEndpoint,
}

var endpointParts = map[string]model.Reference{
	"host": model.RefEndpointHost, "port": model.RefEndpointPort, "all": model.RefEndpointAll,
}

var (
	dottedName = regexp.MustCompile(`^[\w.-]+$`)
	// shellParameter is valid CEL, so it would silently be replaced in a script.
	shellParameter = regexp.MustCompile(`^\d$`)
)

const escapeHint = "; write $${ for a literal ${"

func (c *compiler) compileTemplate(field, text string, context templateContext) template {
	t := template{field: field}
	tokens, err := tokenizeTemplate(text)
	if err != nil {
		c.add(field, "%v", err)
	}
	for _, token := range tokens {
		source := strings.TrimSpace(token.text)
		root, _, _ := strings.Cut(source, ".")
		switch {
		case !token.isExpression:
			t.segments = append(t.segments, segment{part: model.Part{Literal: token.text}})
		case referenceRoots[root] != "" && dottedName.MatchString(source):
			t.segments = append(t.segments, segment{part: c.compileReference(field, source, context)})
		case shellParameter.MatchString(token.text) && context.references != nil:
			c.add(field, "${%s} would only give the number %[1]s%s", source, escapeHint)
		default:
			e := c.compileExpression(field, source, escapeHint)
			if e != nil && len(tokens) == 1 && context.soleExpressionKinds != nil {
				c.checkResultType(e, context.expectedType, context.soleExpressionKinds...)
			} else if e != nil {
				c.checkResultType(e, "text or a number (see join and quote.json)", textKinds...)
			}
			t.segments = append(t.segments, segment{expression: e})
		}
	}
	if strings.ContainsRune(text, 0) {
		c.add(field, "must not hold a NUL character")
	}
	return t
}

func (c *compiler) compileReference(field, source string, context templateContext) model.Part {
	root, name, _ := strings.Cut(source, ".")
	part := model.Part{Ref: referenceRoots[root], Name: name}
	if port, suffix, ok := strings.Cut(name, "."); ok && root == "endpoints" && endpointParts[suffix] != "" {
		part = model.Part{Ref: endpointParts[suffix], Name: port}
	} else if root == "ports" && slices.Contains(context.references, "endpoints") {
		part.Ref = model.RefEndpointPort // A client needs the port that it can reach.
	}
	w := &c.family.Workload
	var unknown string
	switch root {
	case "ports", "endpoints":
		unknown = describeUndeclared(c.fieldErrors, part.Name, w.Ports)
	case "volumes":
		unknown = describeUndeclared(c.fieldErrors, name, w.Volumes)
	case "files":
		unknown = describeUndeclared(c.fieldErrors, name, w.Files)
	case "secrets":
		unknown = describeUndeclared(c.fieldErrors, name, c.family.Secrets)
	default:
		if source != root {
			unknown = "does not exist"
		}
	}
	switch allowed := slices.Contains(context.references, root); {
	case !allowed && root == "secrets" && slices.Contains(context.references, "files"):
		c.add(field, "${%s} would show in the process list; pass a secret in env or in a file", source)
	case !allowed && context.references == nil:
		c.add(field, "${%s} is known only where the workload runs, so it cannot be used here", source)
	case !allowed:
		c.add(field, "${%s} cannot be used here, where the references are %s", source, strings.Join(context.references, ", "))
	case unknown != "":
		c.add(field, "${%s} %s", source, unknown)
	}
	return part
}

// describeUndeclared returns an error message for name, or "" if it is a key of declared.
func describeUndeclared[V any](f fieldErrors, name string, declared map[string]V) string {
	if _, ok := declared[name]; ok {
		return ""
	}
	return "is not declared" + f.suggestName(name, maps.Keys(declared))
}

// token is literal text, or the source inside a ${...}.
type token struct {
	text         string
	isExpression bool
}

func tokenizeTemplate(text string) ([]token, error) {
	var tokens []token
	for text != "" {
		before, after, found := strings.Cut(text, "${")
		if literal, escaped := strings.CutSuffix(before, "$"); found && escaped {
			tokens, text = append(tokens, token{text: literal + "${"}), after
			continue
		}
		if before != "" {
			tokens = append(tokens, token{text: before})
		}
		if !found {
			break
		}
		end := findClosingBrace(after)
		if end < 0 {
			return nil, fmt.Errorf("%.40q has no closing }%s", "${"+after, escapeHint)
		}
		tokens, text = append(tokens, token{text: after[:end], isExpression: true}), after[end+1:]
	}
	return tokens, nil
}

// findClosingBrace returns the index of the brace that ends an expression, skipping its maps and strings, or -1.
func findClosingBrace(code string) int {
	depth, quote, raw := 0, "", false
	for i := 0; i < len(code); i++ {
		switch c := code[i]; {
		case quote != "" && c == '\\' && !raw:
			i++
		case quote != "" && strings.HasPrefix(code[i:], quote):
			i, quote = i+len(quote)-1, ""
		case quote != "":
		case c == '"' || c == '\'':
			quote, raw = code[i:i+1], i > 0 && (code[i-1] == 'r' || code[i-1] == 'R')
			if triple := strings.Repeat(quote, 3); strings.HasPrefix(code[i:], triple) {
				i, quote = i+2, triple
			}
		case c == '{':
			depth++
		case c == '}' && depth == 0:
			return i
		case c == '}':
			depth--
		}
	}
	return -1
}
