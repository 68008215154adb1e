package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Tests take ports in blocks, below the hosts' default range and the kernel's
// ephemeral one. Each block has a claim port elsewhere: listening there keeps
// other test processes off the block, and the kernel frees it if the test dies.
const (
	firstPort  = 10000
	blockSize  = 8
	blockCount = 1100
	firstClaim = firstPort + blockCount*blockSize
)

// ReservePort reserves a loopback port until the test ends.
func ReservePort(t testing.TB) int {
	t.Helper()
	first, _ := ReservePortRange(t, 1)
	return first
}

// ReserveAddress reserves a port and returns it as 127.0.0.1:PORT.
func ReserveAddress(t testing.TB) string {
	t.Helper()
	return formatLoopbackAddress(ReservePort(t))
}

// ReservePortRange reserves at least n consecutive loopback ports until the test ends.
func ReservePortRange(t testing.TB, n int) (first, last int) {
	t.Helper()
	blocks := (n + blockSize - 1) / blockSize
	for range 1000 {
		block := rand.IntN(blockCount - blocks + 1)
		first, last = firstPort+block*blockSize, firstPort+(block+blocks)*blockSize-1
		claims, ok := listenOn(firstClaim+block, firstClaim+block+blocks-1)
		if !ok {
			continue
		}
		probes, free := listenOn(first, last)
		closeAll(probes)
		if free {
			t.Cleanup(func() { closeAll(claims) })
			return first, last
		}
		closeAll(claims)
	}
	t.Fatalf("found no %d free ports in a row", n)
	return 0, 0
}

// listenOn listens on every port from first to last, or on none.
func listenOn(first, last int) (listeners []net.Listener, ok bool) {
	for port := first; port <= last; port++ {
		l, err := net.Listen("tcp", formatLoopbackAddress(port))
		if err != nil {
			closeAll(listeners)
			return nil, false
		}
		listeners = append(listeners, l)
	}
	return listeners, true
}

func closeAll(listeners []net.Listener) {
	for _, l := range listeners {
		l.Close()
	}
}

func formatLoopbackAddress(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
