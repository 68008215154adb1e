package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/cmd/regent/cli/wait"
	"github.com/regent-cp/regent/internal/kind"
	"github.com/regent-cp/regent/internal/source/manifest"
	"github.com/regent-cp/regent/model"
)

// maxConcurrentRequests is enough for the store to commit full batches.
const maxConcurrentRequests = 64

// documentResult is the result of applying, comparing or validating one document.
type documentResult struct {
	Document string         `json:"document"`
	File     string         `json:"file"`
	Line     int            `json:"line"`
	Action   model.Action   `json:"action,omitempty"`
	Preview  *model.Preview `json:"preview,omitempty"`
	Note     string         `json:"note,omitempty"`
	Error    string         `json:"error,omitempty"`

	doc manifest.Document
	err error
	// saved is the document after the write.
	saved kind.Object
}

func (r *documentResult) isChanged() bool { return r.Action != "" && r.Action != model.ActionNone }

func hasFailed(r *documentResult) bool { return r.err != nil }

func filterResults(results []*documentResult, matches func(*documentResult) bool) []*documentResult {
	return slices.DeleteFunc(slices.Clone(results), func(r *documentResult) bool { return !matches(r) })
}

// selectKind returns the results for the documents of one kind.
func selectKind(results []*documentResult, name model.Kind) []*documentResult {
	return filterResults(results, func(r *documentResult) bool { return r.doc.Kind.Name() == name })
}

// newFilesCommand returns a command that runs on the documents in the files given with -f.
func newFilesCommand(c *commandContext, name, short, example string, run func([]*documentResult) error) *cobra.Command {
	var paths []string
	var cmd *cobra.Command
	cmd = newCommand(name, short, example, func([]string) error {
		if len(paths) == 0 {
			return newUsageError(cmd, "-f PATH is missing")
		}
		results, err := readDocuments(c, paths)
		if err != nil {
			return err
		}
		return run(results)
	})
	cmd.Use += " -f PATH"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && len(paths) == 0 {
			return newUsageError(cmd, "put -f before %s", args[0])
		}
		paths = append(paths, args...) // The shell expands -f *.yaml to one flag value and further arguments.
		return nil
	}
	cmd.ValidArgsFunction = nil
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil, "a file or directory of documents; - is standard input")
	return cmd
}

func readDocuments(c *commandContext, paths []string) ([]*documentResult, error) {
	var docs []manifest.Document
	var err error
	switch {
	case !slices.Contains(paths, "-"):
		docs, err = manifest.Read(paths...)
	case len(paths) > 1:
		err = errors.New("standard input cannot be combined with other files")
	default:
		var data []byte
		if data, err = c.prompter.ReadFile(c.ctx, "-"); err == nil {
			docs, err = manifest.Parse("stdin", data, ".")
		}
	}
	if err != nil {
		return nil, err
	}
	if len(docs) == 0 {
		return nil, fmt.Errorf("there are no documents in %s", strings.Join(paths, ", "))
	}
	return mapSlice(docs, func(doc manifest.Document) *documentResult {
		return &documentResult{Document: doc.String(), File: doc.Path, Line: doc.Line, doc: doc}
	}), nil
}

// newValidator returns a validator to which every document has been added.
func newValidator(results []*documentResult) *kind.Validator {
	validator := kind.NewValidator()
	for _, r := range results {
		validator.Add(r.doc.Object)
	}
	return validator
}

// forEachParallel calls do for each result concurrently, and stops at the first error. It prints progress with the label.
func forEachParallel(c *commandContext, label string, results []*documentResult, do func(context.Context, *documentResult) error) error {
	calls, ctx := errgroup.WithContext(c.ctx)
	var started, finished atomic.Int64
	for range min(maxConcurrentRequests, len(results)) {
		calls.Go(func() (err error) {
			for i := started.Add(1) - 1; i < int64(len(results)) && err == nil; i = started.Add(1) - 1 {
				if err = ctx.Err(); err == nil {
					err = do(ctx, results[i])
				}
				finished.Add(1)
			}
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- calls.Wait() }()
	defer c.stderr.ClearProgress()
	for tick, shown := time.Tick(time.Second), int64(-1); ; {
		select {
		case err := <-done:
			return err
		case <-tick:
			if n := finished.Load(); n != shown {
				c.stderr.PrintProgress(fmt.Sprintf("%s: %d of %d", label, n, len(results)))
				shown = n
			}
		}
	}
}

// putDocuments writes every document, in dependency order. It records a rejection in that
// document's result, and returns an error that would affect every document.
func putDocuments(c *commandContext, label string, results []*documentResult) error {
	for _, k := range kind.All() {
		if err := forEachParallel(c, label, selectKind(results, k.Name()), func(ctx context.Context, r *documentResult) error {
			if r.err = putDocument(ctx, c, r); r.err != nil && (wait.IsTransient(r.err) || model.CodeOf(r.err) == model.CodeUnauthorized) {
				err := fmt.Errorf("%s: %w", r.Document, r.err)
				r.err = nil
				return err
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func putDocument(ctx context.Context, c *commandContext, r *documentResult) error {
	if inst, ok := r.doc.Object.(*model.Instance); ok && c.tenant != "" && inst.Tenant != "" && inst.Tenant != c.tenant {
		return model.Invalid("tenant", "the document names %s, and --tenant names %s", inst.Tenant, c.tenant)
	}
	response, err := r.doc.Kind.Put(ctx, c.api, r.doc.Object, c.getWriteOptions())
	if err == nil {
		r.Action, r.Preview, r.saved = response.Action, response.Preview, response.Saved
	}
	return err
}

func formatSummary(results []*documentResult, format string) string {
	counts := map[model.Action]int{}
	for _, r := range results {
		counts[r.Action]++
	}
	return fmt.Sprintf(format, counts[model.ActionCreate], counts[model.ActionUpdate], counts[model.ActionNone])
}

// printResults prints the notes, the errors and the summary. It returns an error if any document failed.
func printResults(c *commandContext, results []*documentResult, summary string) error {
	failures := 0
	for _, r := range results {
		switch {
		case errors.Is(r.err, context.Canceled):
		case r.err != nil:
			failures++
			r.Error = r.err.Error()
			// Errors from the API and from waiting often start with the document's name already.
			name, _, _ := strings.Cut(r.Document, " of ")
			if !strings.HasPrefix(r.Error, name) && !strings.HasPrefix("instance "+r.Error, name) {
				r.Error = r.Document + ": " + r.Error
			}
			c.stderr.PrintLine(output.Red, "%s: %s", r.doc.Position(), r.Error)
		case r.Note != "":
			c.stderr.PrintLine(output.Yellow, "%s: %s", r.Document, r.Note)
		}
	}
	err := c.stdout.Print(model.List[*documentResult]{Items: results}, func() { c.stderr.PrintLine(output.Plain, "%s", summary) })
	if failures > 0 {
		return fmt.Errorf("%d of %s failed", failures, output.FormatCount(len(results), "document"))
	}
	return err
}
