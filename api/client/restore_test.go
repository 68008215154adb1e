package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/regent-cp/regent/api/client"
	"github.com/regent-cp/regent/internal/testserver"
	"github.com/regent-cp/regent/model"
)

func respondBusy(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }

func TestRestoreStreamsToTheFirstAvailableController(t *testing.T) {
	reader, writer := io.Pipe()
	ctx, cancel := context.WithTimeout(t.Context(), testserver.DefaultTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	received := make(chan string, 1)
	available := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The backup ends only once its start has arrived.
		start, _ := io.ReadAll(io.LimitReader(r.Body, 5))
		writer.Close()
		rest, _ := io.ReadAll(r.Body)
		received <- string(start) + string(rest)
		respondOK(w, r)
	}))
	defer available.Close()
	busy := httptest.NewServer(http.HandlerFunc(respondBusy))
	defer busy.Close()

	c := newClient(t, client.Config{Addresses: []string{testserver.ReserveAddress(t), busy.URL, available.URL}})
	require.NoError(t, c.Restore(ctx, io.MultiReader(strings.NewReader("a backup"), reader), false))
	require.Equal(t, "a backup", <-received)
}

func TestRestoreDoesNotResendAConsumedBackup(t *testing.T) {
	first, _ := startFakeController(t, respondBusy)
	second, requestCount := startFakeController(t, respondOK)
	err := newClient(t, client.Config{Addresses: []string{first, second}}).Restore(t.Context(), strings.NewReader("a backup"), false)
	require.Equal(t, model.CodeBusy, model.CodeOf(err))
	require.Zero(t, requestCount.Load())
}

func TestRestoreReturnsTheReadError(t *testing.T) {
	address, _ := startFakeController(t, respondOK)
	err := newClient(t, client.Config{Addresses: []string{address}}).Restore(t.Context(), iotest.ErrReader(errors.New("bad sector")), false)
	require.EqualError(t, err, "read the backup: bad sector")
}
