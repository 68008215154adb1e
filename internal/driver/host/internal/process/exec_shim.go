//go:build linux

package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A process starts as a shim, which reads an execRequest from its stdin and then
// executes the program. The daemon sends the request after it has recorded the PID.
// If the daemon dies first, the shim reads an incomplete request and exits, so no
// program runs untracked.
//
// The shim is the system's shell, which starts in under a millisecond (see
// BenchmarkApplyUntilAccepting in package host). For a request that a shell
// cannot express, it is this binary with shimName as argv[0].
const (
	shellPath = "/bin/sh"
	shimName  = "regent-gate"
	// programStdinFD is the shim's descriptor that becomes the program's stdin.
	programStdinFD = 3
	// firstTasksFD is the shim's first descriptor of a v1 cgroup's tasks file. A thread
	// that moves itself avoids a wait of tens of milliseconds in the kernel.
	firstTasksFD = 4
)

// execRequest tells a shim what to execute. It is sent through a pipe, because Env contains secrets.
type execRequest struct {
	Args         []string          `json:"args"`
	Env          map[string]string `json:"env"`
	TrackingID   uint64            `json:"mark"`
	TasksFDCount int               `json:"cgroups"`
}

var (
	shellVariablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// reservedVariablePattern matches the variables that some shell rejects or overwrites.
	reservedVariablePattern = regexp.MustCompile(`^(_|BASH.*|EUID|GROUPS|HISTCMD|IFS|LINENO|OLDPWD|OPTIND|PPID|PS[0-4]|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|UID)$`)
)

func (r execRequest) canUseShell() bool {
	for name := range r.Env {
		if !shellVariablePattern.MatchString(name) || reservedVariablePattern.MatchString(name) {
			return false
		}
	}
	return unix.Access(shellPath, unix.X_OK) == nil
}

// buildScript returns one compound command, so that a shell runs all of it or nothing.
func (r execRequest) buildScript() []byte {
	var b strings.Builder
	b.WriteString("{\numask 077\nunset PWD OLDPWD\n")
	for fd := firstTasksFD; fd < firstTasksFD+r.TasksFDCount; fd++ {
		fmt.Fprintf(&b, "echo 0 >&%d || exit 126\nexec %[1]d>&-\n", fd)
	}
	if r.TrackingID != 0 {
		fmt.Fprintf(&b, "ulimit -w %d 2>/dev/null || ulimit -x %[1]d || exit 126\n", r.TrackingID) // -w is dash's option, and -x is bash's.
	}
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		b.WriteString("export " + name + "=" + quoteForShell(r.Env[name]) + "\n")
	}
	b.WriteString("exec")
	for _, arg := range r.Args {
		b.WriteString(" " + quoteForShell(arg))
	}
	fmt.Fprintf(&b, " <&%d %[1]d<&-\n}\n", programStdinFD)
	return []byte(b.String())
}

func quoteForShell(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// The shim runs from init rather than main, so that every binary that can be a host includes it.
func init() {
	if len(os.Args) == 1 && os.Args[0] == shimName {
		if err := runShim(os.Stdin); !errors.Is(err, io.EOF) {
			fmt.Fprintln(os.Stderr, shimName+":", err)
		}
		os.Exit(126)
	}
}

// runShim is the equivalent of the script from buildScript. It returns only on failure.
func runShim(input io.Reader) error {
	var r execRequest
	if err := json.NewDecoder(input).Decode(&r); err != nil {
		return err
	}
	unix.Umask(0o077)
	for fd := firstTasksFD; fd < firstTasksFD+r.TasksFDCount; fd++ {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("join the cgroup: %w", err)
		}
		unix.Close(fd)
	}
	if r.TrackingID != 0 {
		if err := unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: r.TrackingID, Max: r.TrackingID}); err != nil {
			return fmt.Errorf("set RLIMIT_LOCKS: %w", err)
		}
	}
	if err := unix.Dup3(programStdinFD, unix.Stdin, 0); err != nil {
		return fmt.Errorf("redirect stdin: %w", err)
	}
	unix.Close(programStdinFD)
	var env []string
	for name, value := range r.Env {
		env = append(env, name+"="+value)
	}
	return fmt.Errorf("execute %s: %w", r.Args[0], syscall.Exec(r.Args[0], r.Args, env))
}
