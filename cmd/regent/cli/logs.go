package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

func newLogsCommand(c *commandContext) *cobra.Command {
	var o client.LogOptions
	cmd := newInstanceCommand(c, "logs INSTANCE", "Print a replica's output, with secrets masked", "regent logs cache\nregent logs cache -f --tail 20 --replica 1",
		func(ref model.Ref, _ []string) error {
			log, err := c.api.Logs(c.ctx, ref, o)
			if err != nil {
				return err
			}
			defer log.Close()
			if c.stdout.IsTerminal() || c.stdout.IsStructured() {
				err = printLog(c, log)
			} else {
				_, err = io.Copy(c.stdout.Writer(), log)
			}
			if err != nil && c.ctx.Err() == nil {
				return fmt.Errorf("the log broke off: %w", err)
			}
			return nil
		})
	cmd.Flags().BoolVarP(&o.Follow, "follow", "f", false, "go on to print new output")
	cmd.Flags().IntVarP(&o.Tail, "tail", "n", -1, "start with this many of the last lines; -1 is all that is kept")
	cmd.Flags().IntVar(&o.Replica, "replica", 0, "the replica's index")
	return cmd
}

// colorSequence matches the SGR sequences that programs commonly print. They are removed, since escaping them would obscure the text.
var colorSequence = regexp.MustCompile("\x1b\\[[0-9;]*m")

type logLine struct {
	Line string `json:"line"`
}

// printLog prints a log stream. It flushes whenever no complete line is left to read.
func printLog(c *commandContext, log io.Reader) error {
	out := c.stdout.NewBuffer()
	for lines := bufio.NewReaderSize(log, output.BufferSize); ; {
		line, err := lines.ReadString('\n')
		text := strings.TrimRight(line, "\r\n")
		switch {
		case line == "":
		case c.stdout.IsStructured():
			err = cmp.Or(c.stdout.EncodeStreamItem(out, logLine{text}), err)
		default:
			_, _ = out.WriteString(output.Escape(colorSequence.ReplaceAllString(text, ""), "\t") + "\n") // Flush reports any failure.
		}
		if arrived, _ := lines.Peek(lines.Buffered()); bytes.IndexByte(arrived, '\n') < 0 {
			err = cmp.Or(out.Flush(), err)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
