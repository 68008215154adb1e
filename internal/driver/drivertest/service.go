package drivertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/regent-cp/regent/model"
)

// The test binary is also the program that workloads run: with one of these as its first argument, it runs
// in that mode instead of running tests.
const (
	modeService = "drivertest-service"
	modeSetup   = "drivertest-setup"
	modeCheck   = "drivertest-check"
)

// The environment variables that configure the service.
const (
	// EnvCrash makes it print the value and exit with status 3.
	EnvCrash = "TEST_CRASH"
	// EnvDelay is a duration for which it does not listen yet.
	EnvDelay = "TEST_DELAY"
	// envDelayReplica limits EnvDelay to the replica with this index.
	envDelayReplica = "TEST_DELAY_REPLICA"
	// envCrashCount is the number of starts in the same HOME that exit with status 3.
	envCrashCount = "TEST_CRASH_COUNT"
	// EnvData names a directory. The service and its setup log each start to the file "journal" in it.
	EnvData = "TEST_DATA"
	// EnvFile starts the name of each variable that holds the path of a file to report.
	EnvFile = "TEST_FILE_"
)

const reportPrefix = "report "

// ProcessInfo is what the service prints as it starts, and serves over HTTP.
type ProcessInfo struct {
	// Nonce differs for every process.
	Nonce string
	UID   int
	// User is empty if the uid cannot be looked up.
	User  string
	Args  []string
	Env   map[string]string
	Files map[string]string
	// Journal is what the data directory held before this start.
	Journal []string
	// Writable lists those of HOME and TMPDIR that take a file.
	Writable []string
}

func init() {
	if len(os.Args) < 2 {
		return
	}
	modes := map[string]func() error{modeService: runService, modeSetup: func() error { return appendJournal("setup") }, modeCheck: runCheck}
	if run := modes[os.Args[1]]; run != nil {
		if err := run(); err != nil {
			fmt.Println(err)
			syscall.Exit(3)
		}
		syscall.Exit(0) // Unlike os.Exit, this does not pause for the race detector.
	}
}

func runService() error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	if text := os.Getenv(EnvCrash); text != "" {
		return fmt.Errorf("crashing: %s", text)
	}
	if count, _ := strconv.Atoi(os.Getenv(envCrashCount)); count > 0 {
		for i := range count {
			if os.Mkdir(filepath.Join(os.Getenv("HOME"), fmt.Sprint("crash-", i)), 0o700) == nil {
				return fmt.Errorf("crash %d of %d", i+1, count)
			}
		}
	}
	report, err := json.Marshal(collectProcessInfo())
	if err != nil {
		return err
	}
	if err := appendJournal("start " + os.Getenv("REPLICA")); err != nil {
		return err
	}
	fmt.Printf("%s%s\n", reportPrefix, report)
	failed := make(chan error, 1)
	go func() {
		if only := os.Getenv(envDelayReplica); only == "" || only == os.Getenv("REPLICA") {
			delay, _ := time.ParseDuration(os.Getenv(EnvDelay)) // Zero if it is not set.
			time.Sleep(delay)
		}
		server := &http.Server{Addr: listenAddress()}
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/close": // The process keeps running, and fails every check.
				go func() { _ = server.Shutdown(context.Background()) }()
			case "/say":
				fmt.Println(r.URL.RawQuery)
			case "/unhealthy":
				w.WriteHeader(http.StatusServiceUnavailable)
			default:
				_, _ = w.Write(report) // The client has left.
			}
		})
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			failed <- err
		}
	}()
	select {
	case err := <-failed:
		return err
	case sig := <-stop:
		fmt.Println("stopping on", sig)
		return appendJournal("stop " + sig.String())
	}
}

func listenAddress() string { return net.JoinHostPort(os.Getenv("BIND"), os.Getenv("PORT")) }

func collectProcessInfo() ProcessInfo {
	r := ProcessInfo{Nonce: model.NewID(), UID: os.Getuid(), Args: os.Args[2:], Env: map[string]string{}, Files: map[string]string{}}
	if u, err := user.LookupId(fmt.Sprint(r.UID)); err == nil {
		r.User = u.Username
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		r.Env[name] = value
		if file, ok := strings.CutPrefix(name, EnvFile); ok {
			if data, err := os.ReadFile(value); err == nil {
				r.Files[file] = string(data)
			}
		}
	}
	if data, err := os.ReadFile(journalPath()); err == nil {
		r.Journal = strings.Split(strings.TrimSpace(string(data)), "\n")
	}
	for _, name := range []string{"HOME", "TMPDIR"} {
		if dir := os.Getenv(name); dir != "" && os.WriteFile(filepath.Join(dir, r.Nonce), nil, 0o600) == nil {
			r.Writable = append(r.Writable, name)
			os.Remove(filepath.Join(dir, r.Nonce))
		}
	}
	return r
}

func journalPath() string { return filepath.Join(os.Getenv(EnvData), "journal") }

func appendJournal(line string) error {
	if os.Getenv(EnvData) == "" {
		return nil
	}
	f, err := os.OpenFile(journalPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprintln(f, line)
	return err
}

// runCheck passes if the service responds to the path in the next argument with 200.
func runCheck() error {
	resp, err := http.Get("http://" + listenAddress() + os.Args[2])
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return nil
}
