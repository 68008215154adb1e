// Package output formats and prints the results of the CLI: messages, tables,
// JSON and YAML. It escapes text that could control a terminal.
package output

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
)

// Style is the parameter of an SGR sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// BufferSize is the size in bytes of the writes in which long output is printed.
const BufferSize = 32 << 10

// Printer writes to a stream. Unless a method says otherwise, it escapes the characters that could control a terminal.
type Printer struct {
	// Format is the value of -o. Empty means FormatTable.
	Format string

	w          io.Writer
	isTerminal bool
	hasColor   bool

	mu sync.Mutex
	// hasProgressLine is true while the last line is a progress line, which the next output replaces.
	hasProgressLine bool
	// writeErr is the last write error, such as a full disk.
	writeErr error
}

// NewPrinter returns a Printer that uses color if w is a terminal that allows it.
func NewPrinter(w io.Writer) *Printer {
	_, isTerminal := GetTerminalFD(w)
	return &Printer{w: w, isTerminal: isTerminal, hasColor: isTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// GetTerminalFD returns the file descriptor of a reader or writer, and whether it is a terminal.
func GetTerminalFD(stream any) (fd int, ok bool) {
	f, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

// IsTerminal reports whether the stream is a terminal.
func (p *Printer) IsTerminal() bool { return p.isTerminal }

// HasColor reports whether the stream accepts color and cursor control sequences.
func (p *Printer) HasColor() bool { return p.hasColor }

// Writer returns the underlying stream, which does not escape.
func (p *Printer) Writer() io.Writer { return p.w }

// Err returns the last write error, which must fail the command.
func (p *Printer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writeErr
}

func (p *Printer) colorize(style Style, text string) string {
	if !p.hasColor || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// PrintRaw prints text without escaping it.
func (p *Printer) PrintRaw(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasProgressLine {
		text, p.hasProgressLine = "\r\x1b[K"+text, false
	}
	if _, err := io.WriteString(p.w, text); err != nil {
		p.writeErr = err
	}
}

// NewBuffer returns a writer that does not escape. The caller flushes it.
func (p *Printer) NewBuffer() *bufio.Writer { return bufio.NewWriterSize(p.w, BufferSize) }

// PrintLine prints a message, which may have several lines.
func (p *Printer) PrintLine(style Style, format string, args ...any) {
	p.PrintRaw(p.colorize(style, Escape(fmt.Sprintf(format, args...), "\n\t")) + "\n")
}

// PrintValue prints text that a script may capture, so it escapes only for a terminal.
func (p *Printer) PrintValue(text string) {
	if p.isTerminal {
		text = Escape(text, "\n\t")
	}
	p.PrintRaw(text)
}

// PrintProgress prints a line that, on a terminal, the next output replaces.
func (p *Printer) PrintProgress(text string) {
	text = Escape(text, "")
	if !p.hasColor {
		p.PrintRaw(text + "\n")
		return
	}
	// A line that wraps could not be erased.
	width, _ := p.GetSize()
	p.PrintRaw(p.colorize(Faint, runewidth.Truncate(text, width-1, "…")))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hasProgressLine = true
}

// ClearProgress erases the progress line, if there is one.
func (p *Printer) ClearProgress() { p.PrintRaw("") }

// GetSize returns the terminal's size in cells, or 80 by 24 if it has none.
func (p *Printer) GetSize() (width, height int) {
	fd, _ := GetTerminalFD(p.w)
	if width, height, err := term.GetSize(fd); err == nil && width > 0 {
		return width, height
	}
	return 80, 24
}
