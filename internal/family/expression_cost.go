package family

import (
	"errors"
	"math/bits"
	"regexp/syntax"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// CEL's own cost limit charges a call after it returns, and ignores the size of
// nested values. Here each operand passes through a meter, which charges the
// render's budget before the call or the loop starts.

// No author can write these names.
const (
	meterFunction   = "@meter"
	scopeVariable   = "@scope"
	accumulatorName = "@result"
)

var errEvaluationCost = errors.New(describeCostLimit("evaluating the family's expressions"))

// meterFunc charges for an operand, and returns it.
type meterFunc func(s *scope, operand ref.Val) ref.Val

// meters adds meters to a checked expression, and holds them by their nodes' IDs.
type meters struct {
	*rewriter
	byID map[int64]meterFunc
}

func (m *meters) add(e ast.Expr, f meterFunc) { m.byID[m.wrap(e, meterFunction)] = f }

// decorate implements interpreter.InterpretableDecoratorV2.
func (m *meters) decorate(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if call, ok := node.(interpreter.InterpretableCall); ok && call.Function() == meterFunction {
		return &meterNode{call.ID(), call.Args()[0], m.byID[call.ID()]}, nil
	}
	return node, nil
}

type meterNode struct {
	id      int64
	operand interpreter.InterpretableV2
	meter   meterFunc
}

func (n *meterNode) ID() int64 { return n.id }

func (n *meterNode) Eval(activation interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(activation, n.Exec)
}

func (n *meterNode) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	resolved, _ := frame.ResolveName(scopeVariable)
	s := resolved.(*scope)
	value := n.meter(s, n.operand.Exec(frame))
	if s.budget.isExceeded() {
		// An error value would be absorbed by || and exists(). Program.Eval recovers this.
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: errEvaluationCost.Error()})
	}
	return value
}

// instrument adds the meters of e, which is inside loopDepth loops, and returns
// the cost of evaluating each of its nodes once.
func (m *meters) instrument(e ast.Expr, loopDepth int) int {
	cost := 1 + loopDepth/2 // A name is looked up through each enclosing loop.
	var children []ast.Expr
	switch e.Kind() {
	case ast.LiteralKind:
		return 1 + getLength(e.AsLiteral())/bytesPerUnit
	case ast.IdentKind:
		cost += len(e.AsIdent()) / bytesPerUnit
	case ast.SelectKind:
		cost, children = cost+len(e.AsSelect().FieldName())/bytesPerUnit, []ast.Expr{e.AsSelect().Operand()}
	case ast.ListKind:
		children = e.AsList().Elements()
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			key := entry.AsMapEntry().Key()
			cost += 2 + m.instrument(key, loopDepth) + m.instrument(entry.AsMapEntry().Value(), loopDepth)
			m.addLinear(key, meterText)
		}
	case ast.CallKind:
		children = getOperands(e.AsCall())
		defer m.instrumentCall(e.AsCall().FunctionName(), children)
	case ast.ComprehensionKind:
		loop := e.AsComprehension()
		cost += m.instrument(loop.IterRange(), loopDepth) + m.instrument(loop.AccuInit(), loopDepth) + m.instrument(loop.Result(), loopDepth+1)
		iterationCost := m.instrument(loop.LoopCondition(), loopDepth+1) + m.instrument(loop.LoopStep(), loopDepth+1)
		m.add(loop.IterRange(), func(s *scope, collection ref.Val) ref.Val {
			s.budget.charge(iterationCost * getLength(collection))
			return collection
		})
	}
	for _, child := range children {
		cost += m.instrument(child, loopDepth)
	}
	return cost
}

// addLinear leaves out a literal, which instrument has counted, and a loop's accumulator.
func (m *meters) addLinear(e ast.Expr, f meterFunc) {
	if e.Kind() != ast.LiteralKind && e.AsIdent() != accumulatorName {
		m.add(e, f)
	}
}

func (m *meters) instrumentCall(function string, operands []ast.Expr) {
	meter := meterFunc(meterDeep)
	switch function {
	case operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.Conditional, operators.NotStrictlyFalse, operators.OptSelect,
		"dyn", "type", "or", "orValue", "value", "hasValue", "optional.of", "first", "last":
		return
	case operators.Index, operators.OptIndex:
		meter, operands = meterText, operands[1:]
	case "size":
		meter = meterText
	case operators.Add:
		if operands[0].AsIdent() == accumulatorName {
			return // It appends one element in place.
		}
		meter = meterConcatenation
	case operators.In:
		m.addLinear(operands[0], meterText)
		meter, operands = meterMembership, operands[1:]
	case "@ordered":
		meter = meterOrdered
	case "matches":
		if source, ok := operands[1].AsLiteral().(types.String); ok {
			program, _ := chargePattern(string(source), new(budget)) // checkNode has accepted it.
			m.add(operands[0], func(s *scope, text ref.Val) ref.Val {
				textString, _ := text.(types.String)
				s.budget.chargeMatch(program, string(textString))
				return text
			})
			return
		}
	}
	getCost := getCallCost(function, len(operands))
	for i, operand := range operands {
		if getCost == nil {
			m.addLinear(operand, meter)
			continue
		}
		// Operands are evaluated in order, and an error in one ends the call.
		m.add(operand, func(s *scope, value ref.Val) ref.Val {
			if i == 0 {
				s.operands = append(s.operands, make([]ref.Val, 0, len(operands)))
			}
			top := len(s.operands) - 1
			values := append(s.operands[top], value)
			s.operands[top] = values
			s.budget.chargeDeep(value, 0)
			if isLast := i == len(operands)-1; isLast || types.IsError(value) {
				if s.operands = s.operands[:top]; isLast && !s.budget.isExceeded() {
					s.budget.charge(getCost(&s.budget, values))
				}
			}
			return value
		})
	}
}

// getCallCost returns what a function costs beyond reading its operands once, or nil for nothing.
func getCallCost(function string, operandCount int) func(b *budget, operands []ref.Val) int {
	const timeZoneCost = 1000 // The zone is read from a file.
	switch {
	case function == "replace":
		return func(_ *budget, v []ref.Val) int {
			count := countOccurrences(v[0], v[1], v[3:])
			return count + count*getLength(v[2])/bytesPerUnit
		}
	case function == "split":
		return func(_ *budget, v []ref.Val) int { return 2 * countOccurrences(v[0], v[1], v[2:]) }
	case function == "join" && operandCount == 2:
		return func(_ *budget, v []ref.Val) int { return getLength(v[0]) * getLength(v[1]) / bytesPerUnit }
	case function == "indexOf", function == "lastIndexOf":
		return func(_ *budget, v []ref.Val) int { return getLength(v[0]) * getLength(v[1]) / (4 * bytesPerUnit) }
	case function == "matches":
		return func(b *budget, v []ref.Val) int {
			text, _ := v[0].(types.String)
			source, _ := v[1].(types.String)
			program, err := chargePattern(string(source), b)
			if err == nil {
				b.chargeMatch(program, string(text))
			} else if _, isSyntaxError := errors.AsType[*syntax.Error](err); !isSyntaxError {
				return costLimit
			}
			return 0
		}
	case function == "lists.range":
		return func(_ *budget, v []ref.Val) int {
			count, _ := v[0].(types.Int)
			return int(max(count, 0))
		}
	case function == "distinct":
		return func(b *budget, v []ref.Val) int { return b.chargeDeep(v[0], 0) * getLength(v[0]) / 2 }
	case function == "sort", function == "@sortByAssociatedKeys":
		return func(b *budget, v []ref.Val) int {
			keys := v[len(v)-1]
			return b.chargeDeep(keys, 0) * bits.Len(uint(getLength(keys)))
		}
	case function == "format", strings.HasPrefix(function, "quote."), function == "strings.quote":
		// An escape has up to six bytes.
		return func(b *budget, v []ref.Val) int { return 4 * b.chargeDeep(v[len(v)-1], 0) }
	case strings.HasPrefix(function, "get") && operandCount == 2:
		return func(*budget, []ref.Val) int { return timeZoneCost }
	}
	return nil
}

// countOccurrences counts part in text, up to the optional limit unless that is negative.
func countOccurrences(text, part ref.Val, limit []ref.Val) int {
	textString, _ := text.(types.String)
	partString, _ := part.(types.String)
	count := strings.Count(string(textString), string(partString))
	for _, value := range limit {
		if n, ok := value.(types.Int); ok && n >= 0 {
			count = min(count, int(n))
		}
	}
	return count
}

// getLength counts the bytes of text, or the members of a list or map.
func getLength(value ref.Val) int {
	switch v := value.(type) {
	case types.String:
		return len(v)
	case types.Bytes:
		return len(v)
	case traits.Sizer:
		size, _ := v.Size().(types.Int)
		return int(size)
	}
	return 0
}

func meterDeep(s *scope, value ref.Val) ref.Val {
	s.budget.chargeDeep(value, 0)
	return value
}

func meterText(s *scope, value ref.Val) ref.Val {
	if _, isCollection := value.(traits.Iterable); isCollection {
		return value
	}
	return meterDeep(s, value)
}

// meterMembership charges nothing for a map, which is searched by hash.
func meterMembership(s *scope, value ref.Val) ref.Val {
	if _, isMap := value.(traits.Mapper); isMap {
		return value
	}
	return meterDeep(s, value)
}

// meterConcatenation copies a list. CEL concatenates lazily, so a chain of
// concatenations would make each later read of an element slow.
func meterConcatenation(s *scope, value ref.Val) ref.Val {
	if list, ok := value.(traits.Lister); ok && s.budget.charge(2*getLength(list)) {
		return types.NewRefValList(types.DefaultTypeAdapter, listMembers(list))
	}
	return meterText(s, value)
}

// meterOrdered charges for sorting a map's keys.
func meterOrdered(s *scope, value ref.Val) ref.Val {
	if m, ok := value.(traits.Mapper); ok {
		for _, key := range listMembers(m) {
			s.budget.charge(s.budget.chargeDeep(key, 0) * bits.Len(uint(getLength(m))))
		}
	}
	return value
}

// chargeDeep charges for reading all of value, which is inside depth lists and
// maps, and returns the cost. A shared member is charged each time that it appears.
func (b *budget) chargeDeep(value ref.Val, depth int) int {
	const memberCost, doubleCost = 2, 40 // A double prints as up to 410 bytes.
	before := b.spent
	cost := 0
	switch v := value.(type) {
	case types.String, types.Bytes:
		cost = getLength(v) / bytesPerUnit
	case types.Double:
		cost = doubleCost * min(depth, 1)
	case *types.Optional:
		if v.HasValue() && b.charge(1) {
			b.chargeDeep(v.GetValue(), depth)
		}
	case traits.Iterable:
		m, isMap := v.(traits.Mapper)
		for it := v.Iterator(); it.HasNext() == types.True && b.charge(memberCost+depth/4); {
			member := it.Next()
			if b.chargeDeep(member, depth+1); isMap && b.charge(memberCost) {
				b.chargeDeep(m.Get(member), depth+1)
			}
		}
	}
	b.charge(cost * (1 + depth/4)) // format() copies a member's text once for each level.
	return b.spent - before
}
