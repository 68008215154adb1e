package probe

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProbes(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/ok", "/@other":
		case "/redirect":
			http.Redirect(w, r, "/unavailable", http.StatusFound)
		case "/hang":
			<-r.Context().Done()
		case "/abort":
			panic(http.ErrAbortHandler)
		case "/malformed":
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "s3cret\r\n\r\n")
				conn.Close()
			}
		default:
			http.Error(w, "s3cret", http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	address := server.Listener.Addr().String()

	for _, path := range []string{"", "/ok", "ok", "@other", "/redirect"} {
		assert.NoError(t, Run(t.Context(), address, path), "path %q", path)
	}
	for path, expected := range map[string]string{
		"/unavailable": "status 503",
		"/abort":       "connection closed before the response",
		"/malformed":   "no valid HTTP response",
	} {
		assert.EqualError(t, Run(t.Context(), address, path), "GET "+server.URL+path+": "+expected)
	}
	assert.ErrorContains(t, Run(t.Context(), address, "/%zz"), `check path "/%zz" is not valid`)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, Run(ctx, address, "/hang"), context.DeadlineExceeded)

	server.Close()
	for _, path := range []string{"", "/ok"} {
		assert.ErrorIs(t, Run(t.Context(), address, path), syscall.ECONNREFUSED, "path %q", path)
	}
}
