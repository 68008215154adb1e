package document

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/regent-cp/regent/model"
)

const maxDepth = 64

// decoder walks the syntax trees of one input. It resolves aliases and merge keys
// itself, to limit their expansion and to report the line and path of every error.
type decoder struct {
	name string
	path []string
	// budget is roughly how many more bytes aliases may expand the input to.
	budget    int
	maxTokens int
}

func newDecoder(name string, data []byte, l limits) *decoder {
	return &decoder{name: name, path: make([]string, 0, 8), budget: l.computeBudget(len(data)), maxTokens: l.maxTokens}
}

// resolveNode deducts n from the budget, and returns n or, for an alias, its target.
func (d *decoder) resolveNode(n *yaml.Node) (*yaml.Node, error) {
	at := n
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	d.budget -= nodeCost + len(n.Value)
	switch {
	case d.budget < 0:
		return nil, d.newMalformedError(at.Line, "aliases make the document too large")
	case len(d.path) > maxDepth:
		return nil, d.newMalformedError(at.Line, fmt.Sprintf("values are nested more than %d deep", maxDepth))
	case n.Style&yaml.TaggedStyle != 0 && !knownTags[n.Tag]:
		return nil, d.newInvalidError(at, "tags are not supported; quote text that starts with !")
	}
	return n, nil
}

var knownTags = map[string]bool{
	"!!str": true, "!!int": true, "!!float": true, "!!bool": true, "!!null": true, "!!map": true, "!!seq": true, "!!merge": true,
}

// getPairs returns a mapping's keys and values alternately, with merge keys expanded.
func (d *decoder) getPairs(n *yaml.Node) ([]*yaml.Node, error) { return d.mergePairs(n, 0) }

func (d *decoder) mergePairs(n *yaml.Node, depth int) ([]*yaml.Node, error) {
	if n.Kind != yaml.MappingNode {
		return nil, d.newMismatchError(n, "a mapping")
	}
	if depth > maxDepth {
		return nil, d.newMalformedError(n.Line, fmt.Sprintf("merges are nested more than %d deep", maxDepth))
	}
	pairs := make([]*yaml.Node, 0, len(n.Content))
	lines := make(map[string]int, len(n.Content)/2)
	var bases []*yaml.Node
	for i := 0; i < len(n.Content); i += 2 {
		key, err := d.resolveNode(n.Content[i])
		if err != nil {
			return nil, err
		}
		value := n.Content[i+1]
		line, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, d.newInvalidError(key, "a key must be text; quote a value that starts with { or [")
		case key.Value == "<<" && isPlain(key) && value.Kind == yaml.SequenceNode:
			bases = append(bases, value.Content...)
		case key.Value == "<<" && isPlain(key):
			bases = append(bases, value)
		case repeated:
			d.path = append(d.path, key.Value)
			return nil, d.newInvalidError(key, "is given twice, first on line %d", line)
		default:
			lines[key.Value], pairs = key.Line, append(pairs, key, value)
		}
	}
	for _, base := range bases {
		base, err := d.resolveNode(base)
		if err != nil {
			return nil, err
		}
		inherited, err := d.mergePairs(base, depth+1)
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(inherited); i += 2 {
			// A key is hashed again at each level of nested merges.
			if _, err := d.resolveNode(inherited[i]); err != nil {
				return nil, err
			}
			if _, overridden := lines[inherited[i].Value]; !overridden {
				lines[inherited[i].Value], pairs = inherited[i].Line, append(pairs, inherited[i], inherited[i+1])
			}
		}
	}
	return pairs, nil
}

func (d *decoder) formatPosition(line int) string {
	switch {
	case line == 0:
		return d.name
	case d.name == "":
		return "line " + strconv.Itoa(line)
	}
	return d.name + ":" + strconv.Itoa(line)
}

func (d *decoder) newMalformedError(line int, message string) error {
	return model.Errorf(model.CodeMalformed, "%s", strings.TrimPrefix(d.formatPosition(line)+": "+message, ": "))
}

func (d *decoder) newInvalidError(n *yaml.Node, format string, args ...any) error {
	steps := make([]string, len(d.path))
	for i, step := range d.path {
		// A missing space, as in {password:value}, puts the value in the key.
		if end := strings.IndexAny(step, ":= \n"); end >= 0 {
			step = step[:end+1] + "…"
		}
		steps[i] = fmt.Sprintf("%.100s", step)
	}
	err := model.Invalid(strings.Join(steps, "."), format, args...)
	err.Message = d.formatPosition(n.Line)
	return err
}

// newMismatchError never quotes n's value, which may be a misplaced secret.
func (d *decoder) newMismatchError(n *yaml.Node, expected string) error {
	found := "a single value"
	switch {
	case n.Kind == yaml.MappingNode:
		found = "a mapping"
	case n.Kind == yaml.SequenceNode:
		found = "a list"
	case isNull(n):
		found = "nothing"
	}
	return d.newInvalidError(n, "expected %s, found %s", expected, found)
}
