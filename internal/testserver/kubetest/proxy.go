package kubetest

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/internal/testserver"
)

// FaultProxy is a TCP proxy to the API server that a test can disconnect while the cluster keeps running.
type FaultProxy struct {
	// Kubeconfig is the namespace's, through the proxy.
	Kubeconfig string
	// Cut closes every connection, and refuses new ones until Restore.
	Cut func()

	t              testing.TB
	addr, upstream string
}

// NewFaultProxy starts a FaultProxy.
func (n *Namespace) NewFaultProxy(t testing.TB) *FaultProxy {
	t.Helper()
	p := &FaultProxy{t: t, addr: testserver.ReserveAddress(t), upstream: n.cluster.Addr}
	p.Kubeconfig = n.KubeconfigVia(t, p.addr)
	p.Restore()
	return p
}

// Restore accepts connections again after Cut.
func (p *FaultProxy) Restore() {
	p.t.Helper()
	listener, err := net.Listen("tcp", p.addr)
	require.NoError(p.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	p.Cut = func() { listener.Close(); cancel() }
	p.t.Cleanup(p.Cut)
	pipe := func(to, from net.Conn) {
		defer to.Close()
		defer context.AfterFunc(ctx, func() { from.Close() })()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", p.upstream)
			if err != nil {
				client.Close()
				continue
			}
			go pipe(client, server)
			go pipe(server, client)
		}
	}()
}
