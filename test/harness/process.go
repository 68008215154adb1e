package harness

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/model"
)

// Owner returns the uid of a running process.
func Owner(t testing.TB, pid int) uint32 {
	t.Helper()
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(fmt.Sprint("/proc/", pid), &stat))
	return stat.Uid
}

// RequireNotRestarted fails the test unless an instance on a host still has the
// processes that it had, and they accept connections.
func (a *API) RequireNotRestarted(before model.Instance) {
	a.t.Helper()
	ref := before.Ref().String()
	now := a.AwaitState(ref, model.StateRunning)
	for i, replica := range before.Status.Replicas {
		if pid := now.Status.Replicas[i].PID; pid != replica.PID || syscall.Kill(pid, 0) != nil {
			a.t.Errorf("%s: replica %d had pid %d, and now has %d or has ended", ref, i, replica.PID, pid)
		}
	}
	for _, addrs := range before.Status.Endpoints {
		for _, addr := range addrs {
			require.NoError(a.t, Dial(addr))
		}
	}
}
