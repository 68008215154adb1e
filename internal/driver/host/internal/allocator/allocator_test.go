//go:build linux

package allocator

import (
	"net/netip"
	"os"
	"testing"

	"github.com/regent-cp/regent/internal/driver/drivertest"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestDaemonsOnOneMachineShareNoPortOrUID(t *testing.T) {
	t.Parallel()
	port := testserver.ReservePort(t)
	cfg := Config{MemoryMB: 1 << 20, Bind: netip.MustParseAddr("127.0.0.1"), Ports: Range{port, port}, UIDs: Range{2147400000 + port, 2147400000 + port}}
	w := drivertest.Service(1).Workload
	for _, second := range []bool{false, true} {
		a := New(cfg)
		defer a.Close()
		if _, err := a.Allocate(ReplicaKey{"a", 0}, w, nil); (err != nil) != second {
			t.Errorf("port, for the second daemon (%t): %v", second, err)
		}
		if _, err := a.AllocateUID(0); (err != nil) != (second && os.Geteuid() == 0) {
			t.Errorf("uid, for the second daemon (%t): %v", second, err)
		}
	}
}
