package cli

import (
	"fmt"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/internal/document"
	"github.com/regent-cp/regent/model"
)

// printList prints items as the API lists them, or as a table, or prints emptyMessage if there are none.
func printList[T any](c *commandContext, items []T, emptyMessage string, newTable func([]T) *output.Table) error {
	return c.stdout.Print(model.List[T]{Items: items}, func() {
		if len(items) == 0 {
			c.stderr.PrintLine(output.Plain, "%s", emptyMessage)
		} else {
			newTable(items).Print(c.stdout)
		}
	})
}

// printWriteResult prints the result of a write to the named document, or the preview of a dry run.
func printWriteResult[T any](c *commandContext, name string, result *client.Result[T]) error {
	if result.Preview != nil {
		return c.stdout.Print(result.Preview, func() { c.stdout.PrintPreview(name, result.Preview, true) })
	}
	return c.stdout.Print(result.Document, func() { c.stdout.PrintLine(output.Plain, "%s %s", name, output.FormatAction(result.Action)) })
}

// printNamedValues prints all of an instance's outputs or secrets, or the bare value of the one that is selected.
func printNamedValues(c *commandContext, ref model.Ref, noun string, values map[string]string, selected []string) error {
	if len(selected) == 0 {
		if len(values) == 0 {
			c.stderr.PrintLine(output.Plain, "%s has no %ss.", ref, noun)
		}
		return c.stdout.Print(values, func() { printValues(c, values) })
	}
	value, ok := values[selected[0]]
	if !ok {
		return fmt.Errorf("%s has no %s %q%s", ref, noun, selected[0], document.Suggest(selected[0], sortedKeys(values)))
	}
	return c.stdout.Print(value, func() { c.stdout.PrintValue(value + "\n") })
}

func printValues(c *commandContext, values map[string]string) {
	var fields []string
	for _, name := range sortedKeys(values) {
		fields = append(fields, name, values[name])
	}
	c.stdout.PrintFields(fields...)
}
