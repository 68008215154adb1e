// Package local lets the CLI discover the controllers that the same user runs on this machine.
package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Controller tells this user's client commands how to reach a controller on this machine.
type Controller struct {
	// Address is a URL such as http://127.0.0.1:7720.
	Address   string `json:"address"`
	TokenFile string `json:"token_file"`
}

// GetStateDirectory returns the directory where Regent keeps this user's state by default.
func GetStateDirectory() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "regent"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "regent"), err
}

func getRegistrationDirectory() (string, error) {
	dir, err := GetStateDirectory()
	return filepath.Join(dir, "serving"), err
}

// Register lets client commands find c until unregister is called or the process
// exits. The file stays locked that long, so that a token is never sent to another
// process that binds the port after a crash.
func Register(c Controller) (unregister func(), err error) {
	dir, err := getRegistrationDirectory()
	if err != nil {
		return nil, err
	}
	if c.TokenFile, err = filepath.Abs(c.TokenFile); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, strconv.Itoa(os.Getpid())+".json")
	// The file is locked before the rename, or a concurrent listControllers would delete it.
	lock := flock.New(f.Name())
	err = errors.Join(lock.Lock(), json.NewEncoder(f).Encode(c), f.Close(), os.Rename(f.Name(), path))
	unregister = func() {
		_ = os.Remove(path)
		_ = lock.Unlock()
	}
	if err != nil {
		unregister()
		return nil, fmt.Errorf("writing %s: %w", path, err)
	}
	return unregister, nil
}

// listControllers returns the registered controllers that are running, and deletes the files of the others.
func listControllers() []Controller {
	dir, err := getRegistrationDirectory()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir) // A missing directory means no controller.
	var running []Controller
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
		var c Controller
		if isStale, _ := lock.TryRLock(); isStale {
			_ = os.Remove(path)
			_ = lock.Unlock()
		} else if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &c) == nil {
			running = append(running, c)
		}
	}
	return running
}

var errNoController = errors.New(`you have no "regent serve" running on this machine: start one, or set REGENT_ADDR and REGENT_TOKEN`)

const pollInterval = 20 * time.Millisecond

// Find returns the running controller that has one of addresses. With no addresses it
// returns a controller of the only installation, and waits up to timeout for one
// that was just started in the background to register.
func Find(addresses []string, timeout time.Duration) (Controller, error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		c, err := selectController(listControllers(), addresses)
		if !errors.Is(err, errNoController) || !time.Now().Before(deadline) {
			return c, err
		}
	}
}

func selectController(running []Controller, addresses []string) (Controller, error) {
	if len(addresses) > 0 {
		i := slices.IndexFunc(running, func(c Controller) bool {
			return slices.ContainsFunc(addresses, func(a string) bool {
				return strings.TrimPrefix(strings.TrimRight(a, "/"), "http://") == strings.TrimPrefix(c.Address, "http://")
			})
		})
		if i < 0 {
			return Controller{}, fmt.Errorf("no token for %s: set REGENT_TOKEN or REGENT_TOKEN_FILE", strings.Join(addresses, ", "))
		}
		return running[i], nil
	}
	if len(running) == 0 {
		return Controller{}, errNoController
	}
	for _, c := range running {
		addresses = append(addresses, c.Address)
	}
	// Controllers that share a token file are one installation.
	if slices.ContainsFunc(running, func(c Controller) bool { return c.TokenFile != running[0].TokenFile }) {
		return Controller{}, fmt.Errorf("several controllers run on this machine: set REGENT_ADDR to one of %s", strings.Join(addresses, ", "))
	}
	return running[0], nil
}
