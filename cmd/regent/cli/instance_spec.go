package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/patch"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/model"
)

// specFlags sets the parts of an instance that are not options.
type specFlags struct {
	labels, ports, secretFiles []string
	updates, idleTimeout       string
}

func (f *specFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "set a label, as `KEY=VALUE`")
	flags.StringArrayVar(&f.ports, "port", nil, "pin a port, as `NAME=NUMBER`")
	flags.StringArrayVar(&f.secretFiles, "secret-file", nil, "read a secret from a file, as `NAME=PATH`; - is standard input")
	flags.StringVar(&f.idleTimeout, "idle-timeout", "", "suspend the instance once it has been idle for this `duration`")
	addChoiceFlag(cmd, flags, &f.updates, "updates", "", "when a change that needs a restart is made", model.UpdatesAutomatic, model.UpdatesManual)
}

// buildSpecPatch returns the patch for the OPTION=VALUE arguments and the flags.
func buildSpecPatch(c *commandContext, family string, options []string, f *specFlags) (patch.Patch, error) {
	p := patch.Patch{}
	for _, arg := range options {
		name, text, err := patch.SplitAssignment(arg, "OPTION=VALUE")
		if err != nil {
			return nil, err
		}
		value, err := parseOptionValue(c, family, name, text)
		if err != nil {
			return nil, err
		}
		p.Set(value, splitOptionPath(name)...)
	}
	for _, arg := range f.labels {
		key, value, err := patch.SplitAssignment(arg, "KEY=VALUE")
		if err != nil {
			return nil, err
		}
		p.Set(model.StringValue(value), "labels", key)
	}
	for _, arg := range f.ports {
		name, text, err := patch.SplitAssignment(arg, "NAME=NUMBER")
		number, numberErr := strconv.Atoi(text)
		if errors.Join(err, numberErr) != nil {
			return nil, fmt.Errorf("--port %q is not of the form NAME=NUMBER", arg)
		}
		p.Set(model.Value(strconv.Itoa(number)), "ports", name)
	}
	for _, arg := range f.secretFiles {
		name, path, err := patch.SplitAssignment(arg, "")
		if err != nil {
			return nil, errors.New("--secret-file takes NAME=PATH")
		}
		value, err := c.prompter.ReadSecret(c.ctx, name, path)
		if err != nil {
			return nil, err
		}
		p.Set(model.StringValue(value), "secrets", name)
	}
	for field, value := range map[string]string{"updates": f.updates, "idle_timeout": f.idleTimeout} {
		if value != "" {
			p.Set(model.StringValue(value), field)
		}
	}
	return p, nil
}

// splitOptionPath returns an option's path in a patch. The name env.TZ is one key of the option env.
func splitOptionPath(name string) []string {
	return append([]string{"options"}, strings.SplitN(name, ".", 2)...)
}

// parseOptionValue parses a list, a map or a number, if the option's schema describes that type
// and not a string. Any other value stays a string, which the controller converts by the schema.
func parseOptionValue(c *commandContext, familyName, name, text string) (model.Value, error) {
	candidateTypes := []string{"number"}
	if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		candidateTypes = []string{"array", "object"}
	} else if !document.IsNumber(text) {
		return model.StringValue(text), nil
	}
	f, err := c.api.Family(c.ctx, familyName)
	if model.CodeOf(err) == model.CodeNotFound {
		return model.StringValue(text), nil // The write fails with a more specific error.
	} else if err != nil {
		return nil, err
	}
	path := strings.SplitN(name, ".", 2)
	types, hasTypeKeyword := family.InferTypes(f.Options[path[0]], path[1:]...)
	// A member with a type keyword stays text, so that a map replaces it and is not merged into it.
	isTypedMember := len(path) > 1 && hasTypeKeyword
	if !isTypedMember && lo.Some(types, candidateTypes) && !slices.Contains(types, "string") {
		return patch.ParseValue("option "+name, text)
	}
	return model.StringValue(text), nil
}

// optionSchema is the part of an option's JSON Schema that the CLI shows.
type optionSchema struct {
	Type        string        `json:"-"`
	Description string        `json:"description"`
	Default     model.Value   `json:"default"`
	Enum        []model.Value `json:"enum"`
	Minimum     model.Value   `json:"minimum"`
	Maximum     model.Value   `json:"maximum"`
	Immutable   bool          `json:"immutable"`
}

func decodeOptionSchema(f *model.Family, name string) (o optionSchema) {
	_ = json.Unmarshal(f.Options[name], &o) // A keyword of an unexpected type is not shown.
	types, _ := family.InferTypes(f.Options[name])
	o.Type = strings.Join(types, " or ")
	return o
}
