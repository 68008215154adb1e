package api_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/regent-cp/regent/api"
	"github.com/regent-cp/regent/model"
)

type failingMetering struct {
	fakeMetering
	err error
}

func (m failingMetering) Live(context.Context, string) ([]model.LiveUsage, error) { return nil, m.err }

func TestInternalErrorHasARequestIDThatIsLogged(t *testing.T) {
	t.Parallel()
	for _, cause := range []error{errors.New("private cause"), &model.Error{Message: "private cause without a code"}} {
		core, logs := observer.New(zap.ErrorLevel)
		f := startServer(t, func(cfg *api.Config) { cfg.Metering, cfg.Log = failingMetering{err: cause}, zap.New(core) })
		var previousID string
		for range 2 {
			resp := f.expectStatus(500, "GET", "/v1/usage/live", "")
			requestID := resp.header.Get("Regent-Request-Id")
			require.Regexp(t, "^[0-9a-f]{16}$", requestID)
			require.NotEqual(t, previousID, requestID)
			previousID = requestID

			require.Equal(t, "internal error in operation list-live-usage on controller test; see its log for request_id="+requestID,
				decodeJSON[model.Problem](t, resp.body).Detail)
			entries := logs.TakeAll()
			require.Len(t, entries, 1)
			require.Equal(t, map[string]any{"operation": "list-live-usage", "request_id": requestID, "error": cause.Error()}, entries[0].ContextMap())
		}
		f.expectStatus(404, "GET", cachePath, "")
		require.Zero(t, logs.Len(), "a client error was logged as an internal error")
	}
}
