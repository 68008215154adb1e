package family

import (
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// maxTypeSize bounds the type of a list's or map's member, in type names. The
// type checker takes time cubic in this size, and each .map(a, {a: a}) doubles it.
const maxTypeSize = 8

// rewriter changes an expression's tree in place.
type rewriter struct {
	ast.ExprFactory
	lastID int64
}

func newRewriter(tree *ast.AST) *rewriter { return &rewriter{ast.NewExprFactory(), ast.MaxID(tree)} }

// wrap turns e into function(e), and returns the call's ID. e keeps its own ID,
// and with it what the type checker found.
func (r *rewriter) wrap(e ast.Expr, function string) int64 {
	inner := r.NewUnspecifiedExpr(e.ID())
	inner.SetKindCase(e)
	r.lastID++
	e.SetKindCase(r.NewCall(0, function))
	e.RenumberIDs(func(int64) int64 { return r.lastID })
	e.SetKindCase(r.NewCall(0, function, inner))
	return r.lastID
}

// getOperands returns a call's target, if it has one, and its arguments.
func getOperands(call ast.CallExpr) []ast.Expr {
	if call.IsMemberFunction() {
		return append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

// typeBound is what is known of a type before checking.
type typeBound struct {
	size int
	// open is true if it may hold a type variable, as the type of [] does.
	open bool
}

func (t typeBound) join(other typeBound) typeBound {
	return typeBound{max(t.size, other.size), t.open || other.open}
}

// typeConstructors lists the functions whose result's type holds that of an operand.
var typeConstructors = []string{
	"type", "of", "ofNonZeroValue", "optional.of", "optional.ofNonZeroValue", "first", "last", operators.OptSelect, operators.OptIndex,
}

// boundTypes wraps in dyn() whatever could make a type large, which leaves it
// to be checked when it runs and changes no result. It returns a bound on e's type.
func (r *rewriter) boundTypes(e ast.Expr, variables map[string]typeBound) typeBound {
	switch e.Kind() {
	case ast.IdentKind:
		return variables[e.AsIdent()].join(typeBound{size: 1})
	case ast.SelectKind:
		return r.boundTypes(e.AsSelect().Operand(), variables)
	case ast.ListKind:
		bound := r.boundMembers(e.AsList().Elements(), variables)
		return typeBound{1 + bound.size, bound.open}
	case ast.MapKind:
		var keys, values []ast.Expr
		for _, entry := range e.AsMap().Entries() {
			keys, values = append(keys, entry.AsMapEntry().Key()), append(values, entry.AsMapEntry().Value())
		}
		key, value := r.boundMembers(keys, variables), r.boundMembers(values, variables)
		return typeBound{1 + key.size + value.size, key.open || value.open}
	case ast.CallKind:
		function, operands := e.AsCall().FunctionName(), getOperands(e.AsCall())
		if slices.Contains(typeConstructors, function) {
			bound := r.boundMembers(operands, variables)
			return typeBound{1 + bound.size, bound.open}
		}
		bound := typeBound{1, strings.HasSuffix(function, "none")}
		for _, operand := range operands {
			bound = bound.join(r.boundTypes(operand, variables))
		}
		return bound
	case ast.ComprehensionKind:
		loop, inner := e.AsComprehension(), map[string]typeBound{}
		maps.Copy(inner, variables)
		inner[loop.IterVar()] = r.boundVariable(loop.IterVar(), loop.IterRange(), variables)
		inner[loop.AccuVar()] = r.boundVariable(loop.AccuVar(), loop.AccuInit(), variables)
		r.boundTypes(loop.LoopCondition(), inner)
		inner[loop.AccuVar()] = inner[loop.AccuVar()].join(r.boundTypes(loop.LoopStep(), inner))
		return r.boundTypes(loop.Result(), inner)
	}
	return typeBound{size: 1}
}

func (r *rewriter) boundMembers(members []ast.Expr, variables map[string]typeBound) typeBound {
	joined := typeBound{1, len(members) == 0}
	for _, member := range members {
		bound := r.boundTypes(member, variables)
		if bound.size > maxTypeSize {
			r.wrap(member, "dyn")
			bound = typeBound{size: 1}
		}
		joined = joined.join(bound)
	}
	return joined
}

// boundVariable keeps type variables out of the type of a variable that an
// author can name, since its uses could bind them to types of any size.
func (r *rewriter) boundVariable(name string, source ast.Expr, variables map[string]typeBound) typeBound {
	bound := r.boundTypes(source, variables)
	switch {
	case name == accumulatorName:
		bound.open = false // The loop's step binds it.
	case bound.open && !strings.ContainsAny(name, "@#"):
		r.wrap(source, "dyn")
		return typeBound{size: 1}
	}
	return bound
}
