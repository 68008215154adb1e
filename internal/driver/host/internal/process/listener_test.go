//go:build linux

package process

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

func TestListenerOfAnotherProcessWithTheSameUIDIsNotOwned(t *testing.T) {
	t.Parallel()
	other := testserver.Start(t, exec.Command("sleep", "600"))
	address := netip.MustParseAddrPort(testserver.ReserveAddress(t))
	_, found := FindListener(address)
	require.False(t, found)

	defer lo.Must(net.Listen("tcp", address.String())).Close()
	listener, found := FindListener(address)
	require.True(t, found)
	require.True(t, Set{}.OwnsListener(listener, 0, os.Getpid()))
	require.True(t, Set{}.OwnsListener(listener, os.Geteuid()+1, os.Getpid()), "a process that kept an earlier uid")
	require.False(t, Set{}.OwnsListener(listener, 0, other.Pid()))
}
