package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/regent-cp/regent/cmd/regent/cli/output"
)

// backupResult is the output of backup, and part of that of restore.
type backupResult struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
}

func newBackupCommand(c *commandContext) *cobra.Command {
	cmd := newCommand("backup [FILE]", "Save the whole store, with its secrets still encrypted", "regent backup regent.backup\nregent backup | ssh vault 'cat > regent.backup'",
		func(args []string) error {
			if len(args) > 0 && args[0] != "-" {
				return writeBackupFile(c, args[0])
			}
			if c.stdout.IsTerminal() {
				return errors.New("name a file, or redirect the output")
			}
			return c.api.Backup(c.ctx, c.stdout.Writer())
		})
	cmd.Long = cmd.Short + ".\n\nKeep the secrets key too: a restore needs it. Volumes' data is not included."
	cmd.ValidArgsFunction = nil
	return cmd
}

// writeBackupFile replaces the file at path atomically, and only with a complete backup.
func writeBackupFile(c *commandContext, path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if err := c.api.Backup(c.ctx, f); err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return c.stdout.Print(backupResult{path, info.Size()}, func() { c.stdout.PrintLine(output.Plain, "Saved %s in %s", output.FormatBytes(info.Size()), path) })
}
