package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/test/harness"
)

// TestScripts runs each script against the real binary and a controller of its
// own, whose manifest directory is $MANIFESTS and whose HOME is $SERVE_HOME.
func TestScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	bin := t.TempDir()
	require.NoError(t, os.Symlink(harness.Binary(t), filepath.Join(bin, "regent")))
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			c := harness.NewCluster(t, nil).NewController("solo")
			manifests := filepath.Dir(c.Cluster.WriteFile("manifests/.keep", ""))
			if strings.Contains(script, "sources") {
				c.Config.Extra = "manifests: [manifests]"
			}
			c.Start()
			c.AwaitHealthy()
			testscript.Run(t, testscript.Params{
				Files: []string{script},
				Setup: func(env *testscript.Env) error {
					env.Vars = append(env.Vars, "PATH="+bin+":"+os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "TERM=xterm",
						"REGENT_ADDR="+c.URL, "REGENT_TOKEN="+c.Token, "MANIFESTS="+manifests, "SERVE_HOME="+c.Cluster.Dir,
						"CLOSED_ADDR="+testserver.ReserveAddress(t), "FREE_PORT="+strconv.Itoa(testserver.ReservePort(t)))
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){
					"regent": runRegent, "exits": runExpectingStatus, "until": runUntilMatch, "capture": captureVariable, "fetch": fetchURL,
				},
			})
		})
	}
}

func runRegent(ts *testscript.TestScript, negated bool, args []string) {
	if err := ts.Exec("regent", args...); (err != nil) != negated {
		ts.Fatalf("the command returned %v", err)
	}
}

// runExpectingStatus is "exits STATUS COMMAND...", which requires that exit status.
func runExpectingStatus(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("the command returned %v", err)
	}
}

// runUntilMatch is "until PATTERN COMMAND...", which repeats a command until its output matches.
func runUntilMatch(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(testserver.DefaultTimeout); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if _ = ts.Exec(args[1], args[2:]...); pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched")
}

// captureVariable is "capture NAME PATTERN", which sets a variable to the pattern's group in the last output.
func captureVariable(ts *testscript.TestScript, _ bool, args []string) {
	found := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if found == nil {
		ts.Fatalf("the output does not match")
	}
	ts.Setenv(args[0], found[1])
}

// fetchURL is "fetch URL", which prints the response body.
func fetchURL(ts *testscript.TestScript, _ bool, args []string) {
	resp, err := http.Get(args[0])
	ts.Check(err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	ts.Check(err)
	fmt.Fprintf(ts.Stdout(), "%s", page)
}
