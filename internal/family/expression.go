package family

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/regent-cp/regent/internal/document"
)

// The limits on a family's expressions, which bound the time to compile them.
const (
	maxExpressionSize = 16 << 10
	// maxExpressionNodes is for one syntax tree, with its macros expanded.
	maxExpressionNodes = 2000
	// maxFamilyNodes is for all of them. Each expression counts for at least
	// minExpressionNodes, and for one node for every four bytes.
	maxFamilyNodes     = 10_000
	minExpressionNodes = 8
	// typeErrorNodes is what the type checker spends on an error, in nodes.
	typeErrorNodes = 50
)

// expression is compiled CEL.
type expression struct {
	field   string
	source  string
	result  *cel.Type
	program cel.Program
	// path is set if the expression only selects, as options.a.b does. It is
	// then looked up without CEL, which is faster and keeps 1.10 as written.
	path []string
	// options has the names of the options that the expression reads.
	options []string
}

// compileExpression returns nil if it adds a field error. hint is appended to errors which suggest that source was
// not meant as CEL.
func (c *compiler) compileExpression(field, source, hint string) *expression {
	e := &expression{field: field, source: strings.TrimSpace(source)}
	if len(c.fieldErrors) >= maxFieldErrors || c.nodeCount > maxFamilyNodes || c.budget.isExceeded() {
		return nil // The family is refused already.
	}
	parsed, issues := c.env.Parse(source)
	nodeCount := max(minExpressionNodes, len(source)/4)
	if issues.Err() == nil {
		nodeCount = max(nodeCount, ast.NodeCount(parsed.NativeRep()))
	}
	if c.nodeCount += nodeCount; c.nodeCount > maxFamilyNodes {
		c.addExpressionError(e, fmt.Sprintf("the family's expressions exceed the limit of %d syntax nodes", maxFamilyNodes))
		return nil
	}
	if issues.Err() != nil {
		message, _, _ := strings.Cut(issues.Errors()[0].Message, " expecting {") // Every token of the grammar follows.
		c.addExpressionError(e, message+hint)
		return nil
	}
	before := len(c.fieldErrors)
	for _, node := range ast.MatchDescendants(ast.NavigateAST(parsed.NativeRep()), ast.AllMatcher()) {
		c.checkNode(e, node)
	}
	if len(c.fieldErrors) > before {
		return nil
	}
	rewriter := newRewriter(parsed.NativeRep())
	rewriter.boundTypes(parsed.NativeRep().Expr(), nil)
	checked, issues := c.env.Check(parsed)
	if issues.Err() != nil {
		c.addExpressionError(e, c.addTypeErrorHint(issues.Errors()[0].Message, hint))
		c.nodeCount += typeErrorNodes * len(issues.Errors())
		return nil
	}
	e.result, e.path = checked.OutputType(), getSelectionPath(checked.NativeRep().Expr())
	meters := meters{rewriter, map[int64]meterFunc{}}
	meters.instrument(checked.NativeRep().Expr(), 0)
	var err error
	e.program, err = c.env.Program(checked, cel.CustomDecoratorV2(meters.decorate), cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	if err != nil {
		c.addExpressionError(e, err.Error())
		return nil
	}
	return e
}

func (f *fieldErrors) addExpressionError(e *expression, reason string) {
	f.add(e.field, "in %.80q: %s", e.source, reason)
}

// checkNode refuses what the type checker would accept, or would take long to check.
func (c *compiler) checkNode(e *expression, node ast.NavigableExpr) {
	switch {
	case node.Kind() == ast.IdentKind:
		c.checkIdentifier(e, node)
	case node.Kind() == ast.StructKind:
		c.addExpressionError(e, "a protobuf message cannot be used here; write a map, such as {'a': 1}")
	case node.Kind() == ast.CallKind && node.AsCall().FunctionName() == "matches":
		for _, argument := range node.AsCall().Args() {
			if source, ok := argument.AsLiteral().(types.String); ok && !c.budget.isExceeded() {
				if _, err := chargePattern(string(source), &c.budget); err != nil {
					c.addExpressionError(e, err.Error())
				}
			}
		}
	}
}

// checkIdentifier rejects an unknown field of options, instance or location, which CEL would detect only at
// evaluation. It also records the fields that e reads.
func (c *compiler) checkIdentifier(e *expression, id ast.NavigableExpr) {
	root, field := id.AsIdent(), ""
	if root != "options" && fixedFields[root] == nil {
		return
	}
	if parent, ok := id.Parent(); ok && parent.Kind() == ast.SelectKind {
		field = parent.AsSelect().FieldName()
	}
	switch {
	case field != "" && root == "options" && c.options[field] == nil:
		c.addExpressionError(e, root+"."+field+" does not exist"+c.suggestName(field, maps.Keys(c.options)))
	case field != "" && root != "options" && !slices.Contains(fixedFields[root], field):
		c.addExpressionError(e, root+"."+field+" does not exist"+c.suggestName(field, slices.Values(fixedFields[root])))
	case root == "location" && (field == "" || field == "values"):
		c.usesValues = true
	case root == "options" && field != "" && !slices.Contains(e.options, field):
		e.options = append(e.options, field)
	}
}

var undeclaredRoot = regexp.MustCompile(`undeclared reference to '(\w+)`)

// addTypeErrorHint appends a suggested fix to the most common type errors.
func (c *compiler) addTypeErrorHint(message, hint string) string {
	message = strings.Replace(message, " (in container '')", "", 1)
	if match := undeclaredRoot.FindStringSubmatch(message); match != nil {
		root := match[1]
		nearest := document.Nearest(root, slices.AppendSeq([]string{"options", "instance", "location"}, maps.Keys(referenceRoots)))
		switch {
		case referenceRoots[root] != "":
			return root + " is known only where the workload runs, so it must stand alone in its ${}"
		case c.options[root] != nil:
			return "write options." + root + " for the option" + hint
		case nearest != "" && nearest != root:
			return fmt.Sprintf("%s is not known (did you mean %q?)%s", root, nearest, hint)
		}
		return message + hint
	}
	switch {
	case strings.Contains(message, "(int, double)"), strings.Contains(message, "(double, int)"):
		return message + "; convert one side, as in int(double(options.x) * 0.75)"
	case strings.Contains(message, "'_+_'") && strings.Contains(message, "string"):
		return message + "; to join text and a number, use string(options.x)"
	}
	return message
}

// getSelectionPath returns a checked selection's variable, then its fields.
func getSelectionPath(e ast.Expr) []string {
	switch {
	case e.Kind() == ast.IdentKind:
		return []string{e.AsIdent()}
	case e.Kind() == ast.SelectKind && !e.AsSelect().IsTestOnly():
		if path := getSelectionPath(e.AsSelect().Operand()); path != nil {
			return append(path, e.AsSelect().FieldName())
		}
	}
	return nil
}

// checkResultType adds a field error unless e's type is one of kinds, or dyn.
func (f *fieldErrors) checkResultType(e *expression, expectedType string, kinds ...cel.Kind) bool {
	ok := e.result.Kind() == cel.DynKind || slices.Contains(kinds, e.result.Kind())
	if !ok {
		f.addExpressionError(e, "expected "+expectedType+", but the result is of type "+e.result.String())
	}
	return ok
}

// scope has the variables of one render.
type scope struct {
	family  *Compiled
	in      *Input
	options map[string]any
	values  map[string]any
	// converted caches lists and maps, which a loop would otherwise copy in each iteration without being charged.
	converted map[string]any
	// isPartial is set when there is no instance, and only defaults are known. Reading any other value then sets
	// hasUnknownValue.
	isPartial, hasUnknownValue bool
	budget                     budget
	// operands is a stack with the evaluated operands of each metered call that has not started.
	operands [][]ref.Val
}

func (s *scope) lookupVariable(name string) (any, bool) {
	if key, ok := strings.CutPrefix(name, "options."); ok {
		if value, ok := s.options[key]; ok {
			return value, true
		}
		o := s.family.options[key]
		if o == nil {
			return nil, false
		}
		value, ok := o.getDefault()
		s.hasUnknownValue = s.hasUnknownValue || !ok
		return value, ok
	}
	if name == "options" {
		return s.collectFields(name, slices.Collect(maps.Keys(s.family.options))), true
	}
	s.hasUnknownValue = s.isPartial
	switch name {
	case "instance", "location":
		return s.collectFields(name, fixedFields[name]), true
	case "instance.name":
		return s.in.Ref.Name, true
	case "instance.tenant":
		return s.in.Ref.Tenant, true
	case "instance.family":
		return s.in.Ref.Family, true
	case "location.name":
		return s.in.Ref.Location, true
	case "location.engine":
		return string(s.in.Engine), true
	case "location.values":
		if s.values == nil {
			s.values = make(map[string]any, len(s.in.Values))
			for key, value := range s.in.Values {
				s.values[key] = parseValue(value)
			}
		}
		return s.values, true
	}
	return nil, false
}

func (s *scope) collectFields(root string, fields []string) map[string]any {
	group := make(map[string]any, len(fields))
	for _, field := range fields {
		group[field], _ = s.lookupVariable(root + "." + field)
	}
	return group
}

// ResolveName implements cel.Activation.
func (s *scope) ResolveName(name string) (any, bool) {
	if name == scopeVariable {
		return s, true
	}
	if value, ok := s.converted[name]; ok || s.hasUnknownValue { // A result that depends on an unknown value is discarded.
		return value, ok
	}
	value, ok := s.lookupVariable(name)
	switch value = toCEL(value); value.(type) {
	case []any, map[string]any:
		if s.converted == nil {
			s.converted = map[string]any{}
		}
		if !s.hasUnknownValue {
			s.converted[name] = value
		}
	}
	return value, ok
}

// Parent implements cel.Activation.
func (s *scope) Parent() cel.Activation { return nil }

func (s *scope) evaluate(e *expression) (any, error) {
	if e.path != nil {
		value, ok := s.lookupVariable(e.path[0])
		for _, field := range e.path[1:] {
			object, _ := value.(map[string]any)
			value, ok = object[field]
		}
		if ok {
			return value, nil
		}
	}
	result, _, err := e.program.Eval(s)
	if err != nil {
		return nil, err
	}
	const conversionFactor = 3
	if !s.budget.charge(conversionFactor * s.budget.chargeDeep(result, 0)) {
		return nil, errEvaluationCost
	}
	return fromCEL(result)
}
