// Package prompt reads the input of the CLI: confirmations, secrets and files.
package prompt

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

// maxSecretSize is far above what the API accepts, and keeps a wrong file from exhausting memory.
const maxSecretSize = 1 << 20

// Prompter reads from standard input, and prints its prompts to standard error.
type Prompter struct {
	Stdin  io.Reader
	Stderr *output.Printer
	// SkipConfirmation is true with --yes or --dry-run.
	SkipConfirmation bool
}

// NeedsConfirmation reports whether Confirm would prompt, which it does only on a terminal.
func (p *Prompter) NeedsConfirmation() bool {
	_, isTerminal := output.GetTerminalFD(p.Stdin)
	return isTerminal && !p.SkipConfirmation
}

// Confirm asks before a destructive action, and returns an error unless the user confirms it.
func (p *Prompter) Confirm(ctx context.Context, format string, args ...any) error {
	if !p.NeedsConfirmation() {
		return nil
	}
	p.Stderr.PrintRaw(output.Escape(fmt.Sprintf(format, args...), "") + " [y/N] ")
	response, err := readUntilCanceled(ctx, func() ([]byte, error) { return bufio.NewReader(p.Stdin).ReadBytes('\n') })
	if err != nil {
		p.Stderr.PrintRaw("\n")
	} else if word := strings.ToLower(strings.TrimSpace(string(response))); word == "y" || word == "yes" {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.New("nothing was changed")
}

// ReadSecret reads a file, or for "-" standard input, without echo on a terminal.
// A final line ending is not part of the secret.
func (p *Prompter) ReadSecret(ctx context.Context, name, path string) (string, error) {
	reader := p.Stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			// The path is not quoted, in case it is the secret itself.
			return "", fmt.Errorf("secret %s: cannot open its file: %w", name, errors.Unwrap(err))
		}
		defer f.Close()
		reader = f
	}
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(reader, maxSecretSize+1)) }
	if fd, isTerminal := output.GetTerminalFD(reader); isTerminal {
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer p.Stderr.PrintRaw("\n")
		defer func() { _ = term.Restore(fd, state) }()
		p.Stderr.PrintRaw("Value of " + output.Escape(name, "") + ": ")
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	data, err := readUntilCanceled(ctx, read)
	value := strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r")
	switch {
	case err != nil:
		return "", fmt.Errorf("secret %s: %w", name, err)
	case value == "":
		return "", fmt.Errorf("secret %s: the value is empty", name)
	case len(data) > maxSecretSize:
		return "", fmt.Errorf("secret %s: the value is too large: the limit is %d bytes", name, maxSecretSize)
	case !utf8.ValidString(value):
		return "", fmt.Errorf("secret %s: the value is not UTF-8 text", name)
	}
	return value, nil
}

// ReadFile reads a file, or for "-" standard input.
func (p *Prompter) ReadFile(ctx context.Context, path string) ([]byte, error) {
	if path != "-" {
		return os.ReadFile(path)
	}
	return readUntilCanceled(ctx, func() ([]byte, error) { return io.ReadAll(p.Stdin) })
}

// readUntilCanceled abandons a blocked read when ctx is cancelled. The process exits soon after.
func readUntilCanceled(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
