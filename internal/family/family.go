// Package family compiles a family, and renders its instances into workloads.
// It is pure: the same family and input give the same workload on every
// controller, and in every release.
package family

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"

	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// Compiled is a validated family, ready for rendering. It is safe for concurrent use.
type Compiled struct {
	family     *model.Family
	options    map[string]*option
	patterns   map[string]*pattern
	rules      []rule
	workload   workloadTemplate
	usesValues bool
}

type rule struct {
	check *expression
	// violation is reported if check evaluates to false.
	violation model.FieldError
}

// compiler holds what is needed only while a family is compiled.
type compiler struct {
	*Compiled
	fieldErrors
	env *cel.Env
	// budget is for the schemas and patterns, and defaultsBudget for validating the defaults.
	budget, defaultsBudget budget
	// nodeCount counts the syntax nodes of the expressions.
	nodeCount int
}

// Compile checks a family and prepares it for rendering. The caller must not
// change f afterwards. An error is a *model.Error that names the field.
func Compile(f *model.Family) (*Compiled, error) {
	c := compiler{Compiled: &Compiled{family: f}}
	c.addFromError(model.CheckName("name", f.Name))
	c.compileOptions()
	c.compileSecrets()
	c.checkPolicies()
	if err := c.toError(); err != nil {
		return nil, err
	}
	var err error
	if c.env, err = newEnv(c.options); err != nil {
		return nil, fmt.Errorf("preparing the expressions of family %s: %w", f.Name, err)
	}
	c.compileRules()
	c.compileWorkload()
	if err := c.toError(); err != nil {
		return nil, err
	}
	if err := c.validateDefaults(); err != nil {
		return nil, err
	}
	return c.Compiled, nil
}

// Family returns the document that was compiled, which must not be changed.
func (c *Compiled) Family() *model.Family { return c.family }

// UsesValues reports whether rendering may read location.values.
func (c *Compiled) UsesValues() bool { return c.usesValues }

func (c *compiler) compileRules() {
	for i, r := range c.family.Rules {
		field := fmt.Sprintf("rules.%d", i)
		if r.Message == "" {
			c.add(field+".message", "is required, to tell users what to change")
		}
		if strings.HasPrefix(r.Check, "${") {
			c.add(field+".check", "is an expression already, so leave out ${ and }")
			continue
		}
		check := c.compileExpression(field+".check", r.Check, "")
		if check == nil || !c.checkResultType(check, "true or false", cel.BoolKind) {
			continue
		}
		violation := model.FieldError{Field: "options", Message: r.Message}
		if len(check.options) == 1 {
			violation.Field += "." + check.options[0]
		}
		c.rules = append(c.rules, rule{check, violation})
	}
}

func (c *compiler) checkPolicies() {
	f := c.family
	for i, r := range f.Requires {
		if r.Program == "" {
			c.add(fmt.Sprintf("requires.%d.program", i), "is required")
		}
	}
	if f.Rollout.MaxParallel < 0 {
		c.add("rollout.max_parallel", "must not be negative")
	}
	if f.Rollout.MaxFailures < 0 {
		c.add("rollout.max_failures", "must not be negative")
	}
	for field, r := range map[string]*model.Range{"profile.cpu": f.Profile.CPU, "profile.memory": f.Profile.Memory} {
		if r != nil && (r.Min < 0 || r.Min >= r.Max || r.Max > 1) {
			c.add(field, "min and max are shares of the reservation, so 0 <= min < max <= 1")
		}
	}
}

// nameRule is a rule for names that are not DNS labels.
type nameRule struct {
	pattern *regexp.Regexp
	hint    string
}

var (
	identifier = nameRule{regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`), "use up to 128 letters, digits and underscores, and no digit first"}
	plainName  = nameRule{regexp.MustCompile(`^\w[\w-]{0,62}$`), "use up to 63 letters, digits, underscores and hyphens"}
	fileName   = nameRule{regexp.MustCompile(`^\w[\w.-]{0,62}$`), "use up to 63 letters, digits, underscores, hyphens and dots"}
)

func (n nameRule) check(field, name string) error {
	if !n.pattern.MatchString(name) {
		return model.Invalid(field, "is not a valid name: %s", n.hint)
	}
	return nil
}

// fieldErrors collects validation errors, so that all are reported together.
type fieldErrors []model.FieldError

const (
	// maxFieldErrors is how many errors are reported, in order of field name.
	maxFieldErrors = 20
	// maxValidationErrors is how many of a validator's errors are converted to field errors.
	maxValidationErrors = 1000
	maxFieldLength      = 300
	maxMessageLength    = 5000
)

// joinField returns the name of a member of field, cut to maxFieldLength bytes.
func joinField(field, key string) string {
	if len(field) >= maxFieldLength {
		return field
	}
	return field + "." + truncateText(key, maxFieldLength-len(field))
}

func truncateText(text string, maxLength int) string {
	if len(text) <= maxLength {
		return text
	}
	return strings.ToValidUTF8(text[:maxLength], "") + "…"
}

func (f *fieldErrors) add(field, format string, args ...any) {
	*f = append(*f, model.FieldError{Field: field, Message: truncateText(fmt.Sprintf(format, args...), maxMessageLength)})
}

// addFromError adds the field errors of err, if it is a *model.Error.
func (f *fieldErrors) addFromError(err error) {
	if e, ok := errors.AsType[*model.Error](err); ok {
		*f = append(*f, e.Fields...)
	}
}

func (f fieldErrors) toError() error {
	if len(f) == 0 {
		return nil
	}
	slices.SortFunc(f, func(a, b model.FieldError) int {
		return cmp.Or(strings.Compare(a.Field, b.Field), strings.Compare(a.Message, b.Message))
	})
	return &model.Error{Code: model.CodeInvalid, Fields: f[:min(len(f), maxFieldErrors)]}
}

// suggestName is document.Suggest, unless there are enough field errors already or the
// edit distances, which take len(word) steps for each byte of names, would be slow.
func (f fieldErrors) suggestName(word string, names iter.Seq[string]) string {
	const maxWordLength, maxNamesLength = 128, 4096
	if len(f) >= maxFieldErrors || len(word) > maxWordLength {
		return ""
	}
	candidates := slices.Collect(names)
	if len(strings.Join(candidates, " ")) > maxNamesLength {
		return ""
	}
	return document.Suggest(word, candidates)
}
