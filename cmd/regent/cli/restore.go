package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
	"github.com/regent-cp/regent/model"
)

// restoreResult is the output of restore.
type restoreResult struct {
	backupResult
	model.RestoreReport
}

func newRestoreCommand(c *commandContext) *cobra.Command {
	var force bool
	cmd := newCommand("restore FILE", "Replace the whole store with a backup; - is standard input", "regent restore regent.backup",
		func(args []string) error {
			backup := c.prompter.Stdin
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				backup = file
			}
			if err := c.prompter.Confirm(c.ctx, "Replace everything in the store with %s?", args[0]); err != nil {
				return err
			}
			report, size, err := uploadBackup(c, backup, force)
			if model.CodeOf(err) == model.CodeConflict && !force {
				return fmt.Errorf("%w (--force replaces it)", err)
			} else if err != nil {
				return err
			}
			return c.stdout.Print(restoreResult{backupResult{args[0], size}, *report}, func() { printRestoreReport(c, report) })
		})
	cmd.ValidArgsFunction = nil
	cmd.Flags().BoolVar(&force, "force", false, "replace a store that users have written to")
	return addYesFlag(c, cmd)
}

// uploadBackup restores backup, and returns its size in bytes. It reads through a
// pipe, so that cancellation does not wait for a blocked read of standard input.
func uploadBackup(c *commandContext, backup io.Reader, force bool) (*model.RestoreReport, int64, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(c.ctx, func() { writer.CloseWithError(c.ctx.Err()) })()
	var size atomic.Int64
	go func() {
		n, err := io.Copy(writer, backup)
		size.Store(n)
		writer.CloseWithError(err)
	}()
	report, err := c.api.RestoreWithReport(c.ctx, reader, force)
	return report, size.Load(), err
}

func printRestoreReport(c *commandContext, report *model.RestoreReport) {
	c.stdout.PrintLine(output.Plain, `Restored. "regent orphans" lists what runs and is not in the backup.`)
	tokens := output.NewTable("TOKEN", "NAME", "ROLE", "TENANT", "STATE")
	for _, t := range report.RestoredTokens {
		tokens.AddRow(t.ID, t.Name, string(t.Role), t.Tenant, "valid again")
	}
	for _, t := range report.RevokedTokens {
		tokens.AddRow(t.ID, t.Name, string(t.Role), t.Tenant, "still revoked")
	}
	c.stdout.PrintSection(tokens)
	if len(report.RestoredTokens) > 0 {
		c.stdout.PrintLine(output.Yellow, `Warning: the replaced store had no revocation of the tokens that are valid again. Check them, and use "regent tokens revoke".`)
	}
	secrets := output.NewTable("INSTANCE", "TENANT", "REVERTED SECRETS")
	for _, reverted := range report.RevertedSecrets {
		secrets.AddRow(reverted.Location+"/"+reverted.Family+"/"+reverted.Name, reverted.Tenant, strings.Join(reverted.Secrets, ", "))
	}
	c.stdout.PrintSection(secrets)
	if len(report.RevertedSecrets) > 0 {
		c.stdout.PrintLine(output.Yellow, `Warning: these secrets have the backup's values again. Replace them with "regent secrets rotate" or "regent secrets set".`)
	}
	if report.WrongSecretsKey {
		c.stdout.PrintLine(output.Yellow, "Warning: the controller's secrets key does not open this backup. Add the backup's key to secrets_key_file, and restart the controllers.")
	}
}
