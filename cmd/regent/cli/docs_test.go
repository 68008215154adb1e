package cli

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/test/harness"
)

var update = flag.Bool("update", false, "rewrite the reference in docs/cli.md")

const (
	docPath = "../../../docs/cli.md"
	marker  = "<!-- The rest is generated: go test ./cmd/regent/cli -run Reference -update -->\n"
)

// listCommands returns cmd and all of its descendants.
func listCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		all = append(all, listCommands(sub)...)
	}
	return all
}

func generateReference() string {
	var b strings.Builder
	root := NewRootCommand()
	for _, group := range root.Groups() {
		heading := fmt.Sprintf("\n### %s\n\n| Command | Does | Flags |\n|---|---|---|\n", strings.TrimSuffix(group.Title, ":"))
		for _, top := range root.Commands() {
			for _, cmd := range listCommands(top) {
				if top.GroupID != group.ID || cmd != top && cmd.Name() == "list" || cmd.Annotations[annotationHelpOnly] != "" {
					continue
				}
				var flags []string
				cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) { flags = append(flags, "`--"+f.Name+"`") })
				use := strings.TrimPrefix(cmd.Parent().CommandPath()+" "+cmd.Use, "regent ")
				fmt.Fprintf(&b, "%s| `%s` | %s | %s |\n", heading, use, cmd.Short, strings.Join(flags, " "))
				heading = ""
			}
		}
	}
	return b.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	text, err := os.ReadFile(docPath)
	require.NoError(t, err)
	guide, generated, _ := strings.Cut(string(text), marker)
	if *update {
		require.NoError(t, os.WriteFile(docPath, []byte(guide+marker+generateReference()), 0o644))
	} else if generated != generateReference() {
		t.Errorf("%s is out of date: run this test with -update", docPath)
	}
	completions := harness.MustRun(t, exec.Command(harness.Binary(t), "__completeNoDesc", ""))
	for name := range strings.FieldsSeq(completions[:strings.LastIndex(completions, ":")]) {
		if !regexp.MustCompile("`" + name + "[ `]").MatchString(guide + generateReference()) {
			t.Errorf("%s does not mention the command %s", docPath, name)
		}
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	invocation := regexp.MustCompile(`regent ([^|>)\n]+)`)
	for _, documented := range listCommands(NewRootCommand())[1:] {
		if !strings.Contains(documented.Example, documented.CommandPath()) {
			t.Errorf("%s has no example", documented.CommandPath())
		}
		for _, example := range invocation.FindAllStringSubmatch(documented.Example, -1) {
			cmd, args, err := NewRootCommand().Find(strings.Fields(example[1]))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err == nil {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", example[0], err)
			}
		}
	}
}
