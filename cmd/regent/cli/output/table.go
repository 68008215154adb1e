package output

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// stateStyles holds the style of each value of a STATE or VERDICT column.
var stateStyles = map[string]Style{
	"running": Green, "healthy": Green, "ready": Green, "leader": Green, "good": Green, "done": Green,
	"starting": Yellow, "stopping": Yellow, "deleting": Yellow, "degraded": Yellow, "paused": Yellow,
	"rolling": Yellow, "held": Yellow, "oversized": Yellow, "released": Yellow, "purging": Yellow, "unready": Yellow,
	"failed": Red, "silent": Red, "unknown": Red, "unhealthy": Red, "halted": Red, "starved": Red, "broken": Red,
	"stopped": Faint, "suspended": Faint, "deleted": Faint,
}

// GetStateStyle returns the style of a state or a verdict.
func GetStateStyle(state string) Style { return stateStyles[state] }

// Table aligns columns. An empty cell is printed as "-", so that awk splits each row into the same fields.
type Table struct {
	header []string
	// rows holds each row's cells joined by tabs, which no escaped cell contains. One string
	// per row saves memory in the "regent usage" row of TestBench in test/bench.
	rows []string
	// hiddenColumn is the index of a column that is omitted, or -1.
	hiddenColumn    int
	widths          []int
	isHeaderPrinted bool
}

// NewTable returns a Table with the given column names.
func NewTable(header ...string) *Table {
	t := &Table{header: header, hiddenColumn: -1}
	for _, name := range header {
		t.widths = append(t.widths, runewidth.StringWidth(name))
	}
	return t
}

// AddRow escapes cells in place, and appends them as a row.
func (t *Table) AddRow(cells ...string) {
	for i, cell := range cells {
		cells[i] = Escape(cell, "")
		t.widths[i] = max(t.widths[i], runewidth.StringWidth(cells[i]))
	}
	t.rows = append(t.rows, strings.Join(cells, "\t"))
}

// SetMinWidth sets the minimum width of a column.
func (t *Table) SetMinWidth(column string, width int) {
	i := slices.Index(t.header, column)
	t.widths[i] = max(t.widths[i], width)
}

// HideColumnIfAll omits a column if every one of its cells equals text.
func (t *Table) HideColumnIfAll(column, text string) *Table {
	i := slices.Index(t.header, column)
	if !slices.ContainsFunc(t.rows, func(row string) bool { return strings.SplitN(row, "\t", i+2)[i] != text }) {
		t.hiddenColumn = i
	}
	return t
}

// Print writes the rows that were added since the last call. The first call also writes the header.
func (t *Table) Print(p *Printer) {
	var text []byte
	if !t.isHeaderPrinted {
		text, t.isHeaderPrinted = t.appendRow(text, p, strings.Join(t.header, "\t")), true
	}
	for _, row := range t.rows {
		if text = t.appendRow(text, p, row); len(text) >= BufferSize {
			p.PrintRaw(string(text))
			text = text[:0]
		}
	}
	p.PrintRaw(string(text))
	t.rows = nil
}

func (t *Table) appendRow(text []byte, p *Printer, row string) []byte {
	for i, gap, more := 0, 0, true; more; i++ {
		var cell string
		if cell, row, more = strings.Cut(row, "\t"); i == t.hiddenColumn || cell == "" && !more {
			continue
		}
		cell = cmp.Or(cell, "-")
		style := Plain
		if !t.isHeaderPrinted {
			style = Bold
		} else if t.header[i] == "STATE" || t.header[i] == "VERDICT" {
			style = stateStyles[cell]
		}
		for range gap {
			text = append(text, ' ')
		}
		text = append(text, p.colorize(style, cell)...)
		gap = t.widths[i] - runewidth.StringWidth(cell) + 2
	}
	return append(text, '\n')
}

// PrintFields prints alternating names and values, and omits the pairs whose value is empty.
func (p *Printer) PrintFields(namesAndValues ...string) {
	width := 0
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			width = max(width, runewidth.StringWidth(Escape(pair[0], ""))+2)
		}
	}
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] == "" {
			continue
		}
		name := Escape(pair[0], "")
		value := strings.ReplaceAll(Escape(pair[1], "\n\t"), "\n", "\n"+strings.Repeat(" ", width))
		if name == "State" || name == "Verdict" {
			value = p.colorize(stateStyles[value], value)
		}
		p.PrintRaw(p.colorize(Bold, name) + strings.Repeat(" ", width-runewidth.StringWidth(name)) + value + "\n")
	}
}

// PrintSection prints an empty line and a table, unless the table has no rows.
func (p *Printer) PrintSection(t *Table) {
	if len(t.rows) > 0 {
		p.PrintRaw("\n")
		t.Print(p)
	}
}
