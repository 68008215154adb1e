package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/regent-cp/regent/model"
)

var pastTense = map[model.Action]string{
	model.ActionCreate: "created", model.ActionUpdate: "updated", model.ActionDelete: "deleted", model.ActionNone: "unchanged",
}

// FormatAction returns the past participle of an action, such as "created".
func FormatAction(action model.Action) string { return pastTense[action] }

// PrintPreview prints the result of a dry run. If restartsKnown is true, it also reports an update that restarts nothing.
func (p *Printer) PrintPreview(name string, preview *model.Preview, restartsKnown bool) {
	if preview.Action == model.ActionNone {
		p.PrintLine(Plain, "%s would not change", name)
		return
	}
	p.PrintLine(Bold, "%s would be %s", name, FormatAction(preview.Action))
	for _, c := range preview.Changes {
		p.printChange(c)
	}
	for _, r := range preview.Restarts {
		verb := "restarts"
		if r.Manual {
			verb = "waits for a restart of"
		}
		p.PrintLine(Yellow, "  %s %s (%s)", verb, FormatRef(r.Ref), strings.Join(r.Causes, ", "))
	}
	for _, v := range preview.Destroys {
		p.PrintLine(Red, "  destroys the data in volume %s", formatVolume(v))
	}
	if preview.Inherits != nil {
		p.printInheritedState(preview.Inherits)
	}
	if restartsKnown && len(preview.Restarts) == 0 && preview.Action == model.ActionUpdate {
		p.PrintLine(Faint, "  restarts nothing")
	}
}

func (p *Printer) printInheritedState(inherited *model.InheritedState) {
	if inherited.Orphan != "" {
		p.PrintLine(Yellow, "  adopts orphan %s, with its data", inherited.Orphan)
	}
	for _, v := range inherited.Volumes {
		p.PrintLine(Yellow, "  reuses the data in volume %s", formatVolume(v))
	}
	for _, name := range inherited.Secrets {
		p.PrintLine(Yellow, "  reuses the earlier value of secret %s", name)
	}
	for _, name := range slices.Sorted(maps.Keys(inherited.ImmutableOptions)) {
		p.PrintLine(Yellow, "  reuses immutable option %s: %s", name, FormatValue(inherited.ImmutableOptions[name]))
	}
}

// formatVolume returns a volume's name, id and size.
func formatVolume(v model.ListedVolume) string {
	size := FormatVolumeSize(v)
	if v.Copies > 1 {
		size += fmt.Sprintf(", %d copies", v.Copies)
	}
	return fmt.Sprintf("%s (%s, %s)", v.Volume, v.ID, size)
}

func (p *Printer) printChange(c model.Change) {
	from, to := FormatValue(c.From), FormatValue(c.To)
	if !strings.Contains(from+to, "\n") {
		switch {
		case c.From == nil && c.To != nil:
			p.PrintLine(Green, "  + %s: %s", c.Field, to)
		case c.From != nil && c.To == nil:
			p.PrintLine(Red, "  - %s: %s", c.Field, from)
		default:
			p.PrintLine(Yellow, "  ~ %s", FormatChange(c))
		}
		return
	}
	p.PrintLine(Yellow, "  ~ %s:", c.Field)
	for _, line := range strings.Split(strings.TrimSuffix(udiff.Unified("", "", from, to), "\n"), "\n")[2:] {
		p.PrintLine(map[byte]Style{'+': Green, '-': Red, '@': Faint}[line[0]], "      %s", line)
	}
}

// FormatChange returns a field's old and new values.
func FormatChange(c model.Change) string {
	switch {
	case c.From == nil && c.To == nil:
		return c.Field
	case c.From == nil:
		return c.Field + ": " + FormatValue(c.To)
	case c.To == nil:
		return c.Field + " removed"
	}
	return fmt.Sprintf("%s: %s -> %s", c.Field, FormatValue(c.From), FormatValue(c.To))
}
