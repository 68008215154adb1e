package testserver

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

func TestReservedPortsDoNotOverlap(t *testing.T) {
	taken := map[int]bool{}
	for range 50 {
		first, last := ReservePortRange(t, 20)
		if last-first+1 < 20 {
			t.Fatalf("got only ports %d to %d", first, last)
		}
		for port := first; port <= last; port++ {
			if taken[port] {
				t.Fatalf("port %d was handed out twice", port)
			}
			taken[port] = true
		}
	}
}

func TestSecuredConsulKeepsItsDataAcrossARestart(t *testing.T) {
	c := StartConsul(t, ConsulOptions{Servers: 3, ACL: true, TLS: true, DNS: true})
	pair := &api.KVPair{Key: "a/b", Value: []byte("c")}
	_, err := c.Client.KV().Put(pair, &api.WriteOptions{Token: c.NewToken("reader", `key_prefix "a/" { policy = "read" }`)})
	if err == nil {
		t.Fatal("a token that may only read could write")
	}
	_, err = c.Client.KV().Put(pair, nil)
	require.NoError(t, err)

	c.Kill()
	c.Start()
	c.AwaitReady()
	got, _, err := c.Client.KV().Get(pair.Key, nil)
	if err != nil || got == nil || string(got.Value) != "c" {
		t.Fatalf("read back %v, %v", got, err)
	}
}
