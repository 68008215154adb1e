package family

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/regent-cp/regent/model"
)

// partSize is what each part of a text counts for, besides its bytes.
const partSize = 8

// renderer evaluates templates for one instance. A method that reports false has added a field error, or has read an
// unknown value in a partial evaluation.
type renderer struct {
	scope
	fieldErrors
	// constantsOnly makes a partial evaluation skip every expression.
	constantsOnly bool
	// size counts the bytes rendered so far.
	size int
}

func (r *renderer) evaluateExpression(e *expression) (any, bool) {
	if r.constantsOnly || r.size > MaxWorkloadSize || r.budget.isExceeded() {
		return nil, false
	}
	r.hasUnknownValue = false
	value, err := r.evaluate(e)
	if r.hasUnknownValue {
		return nil, false
	}
	if err != nil {
		r.addExpressionError(e, err.Error())
	}
	return value, err == nil
}

func (r *renderer) formatResult(e *expression, value any) (string, bool) {
	text, err := formatScalar(value)
	r.size += len(text)
	switch {
	case err != nil:
		r.addExpressionError(e, err.Error())
	case strings.ContainsRune(text, 0):
		r.addExpressionError(e, "the result holds a NUL character")
	case !utf8.ValidString(text): // JSON would store and hash it as other text.
		r.addExpressionError(e, "the result is not text in UTF-8")
	default:
		return text, true
	}
	return "", false
}

// renderText joins adjacent literals, so that a workload's hash does not depend on the positions of the template's
// expressions.
func (r *renderer) renderText(t template) (model.Text, bool) {
	var text model.Text
	var literal strings.Builder
	complete := true
	for _, s := range t.segments {
		r.size += len(s.part.Literal) + len(s.part.Name) + partSize
		switch {
		case s.expression != nil:
			value, ok := r.evaluateExpression(s.expression)
			if ok {
				var printed string
				printed, ok = r.formatResult(s.expression, value)
				literal.WriteString(printed)
			}
			complete = complete && ok
		case s.part.Ref == "":
			literal.WriteString(s.part.Literal)
		case literal.Len() > 0:
			text = append(text, model.Part{Literal: literal.String()}, s.part)
			literal.Reset()
		default:
			text = append(text, s.part)
		}
	}
	if literal.Len() > 0 || text == nil {
		text = append(text, model.Part{Literal: literal.String()})
	}
	return text, complete
}

func (r *renderer) renderTexts(templates map[string]template) map[string]model.Text {
	if len(templates) == 0 {
		return nil
	}
	texts := make(map[string]model.Text, len(templates))
	for name, t := range templates {
		texts[name], _ = r.renderText(t)
		r.size += len(name)
	}
	return texts
}

// renderSetting renders a template that has no references.
func (r *renderer) renderSetting(t template) (string, bool) {
	text, ok := r.renderText(t)
	if !ok {
		return "", false
	}
	return text[0].Literal, true
}

// renderArgs expands lists into arguments, and returns nil if there are none.
func (r *renderer) renderArgs(templates []template) ([]model.Text, bool) {
	var args []model.Text
	complete := true
	for _, t := range templates {
		e := t.getSoleExpression()
		if e == nil {
			text, ok := r.renderText(t)
			args, complete = append(args, text), complete && ok
			continue
		}
		value, ok := r.evaluateExpression(e)
		list, isList := value.([]any)
		if ok && !isList {
			list = []any{value}
		}
		for _, element := range list {
			text, printed := r.formatResult(e, element)
			args, ok, r.size = append(args, model.Literal(text)), ok && printed, r.size+partSize
		}
		complete = complete && ok
	}
	if complete && len(args) > 0 && args[0][0] == (model.Part{}) {
		r.add(templates[0].field, "names no program")
	}
	return args, complete
}

func (r *renderer) renderNumber(t template, minimum, maximum float64) float64 {
	text, ok := r.renderSetting(t)
	if !ok {
		return 0
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(n) {
		r.add(t.field, "expected a number, found %.40q", text)
	} else if n < minimum || n > maximum {
		r.add(t.field, "%.40s is not between %v and %.0f", text, minimum, maximum)
	} else {
		return n
	}
	return 0
}

func (r *renderer) renderInteger(t template, minimum, maximum float64) int64 {
	n := r.renderNumber(t, minimum, maximum)
	if n != math.Trunc(n) {
		r.add(t.field, "expected a whole number, found %v", n)
	}
	return int64(n)
}
