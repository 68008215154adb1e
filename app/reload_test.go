package app

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/testserver"
)

func TestRefusedReloadChangesNothing(t *testing.T) {
	c := openController(t, hangingDriver{})
	ca := testserver.NewCA(t)
	live, renewed := ca.Issue("old"), ca.Issue("new")
	c.apiServer = &server{tlsFiles: config.ServerTLS(live)}
	require.NoError(t, c.apiServer.loadCertificate())
	require.NoError(t, os.Rename(renewed.CertFile, live.CertFile))
	require.NoError(t, os.Rename(renewed.KeyFile, live.KeyFile))

	c.options.Flags = newFlags(t, `locations:
- {name: first, host: {}}
- {name: second, host: {address: "http://`+testserver.ReserveAddress(t)+`", token_file: empty.token}}`)
	testserver.WriteFile(t, filepath.Dir(c.options.Flags.ConfigFile), "empty.token", "")
	require.ErrorContains(t, c.reloadConfig(), "location second")
	require.Equal(t, "old", c.apiServer.certificate.Load().Leaf.Subject.CommonName)
	require.Empty(t, lo.Keys(c.locations.hosts))

	c.options.Flags = newFlags(t, "locations: []")
	require.NoError(t, c.reloadConfig())
	require.Equal(t, "new", c.apiServer.certificate.Load().Leaf.Subject.CommonName)
}
