package remote

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/httpserver"
	"github.com/regent-cp/regent/model"
)

// streamWriteTimeout is how long a write to a stream may block before the client is disconnected.
const streamWriteTimeout = time.Minute

// Host is the driver that a handler serves.
type Host interface {
	driver.Driver
	driver.UsageProvider
}

// NewHandler serves h to clients that present the token. An empty token rejects
// every client. Streams last until their request's context ends.
func NewHandler(h Host, token string, log *zap.Logger) http.Handler {
	mux := http.NewServeMux()
	addRoute := func(path string, serve func(context.Context, http.ResponseWriter, request) error) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			req, err := decodeRequest(w, r)
			if err == nil && (path == pathWatch || path == pathApply || path == pathPause) {
				err = applyPauseHeader(h, r, req.FencingToken)
			}
			if err == nil {
				err = serve(r.Context(), w, req)
			}
			if err == nil {
				return
			}
			response, status := newErrorResponse(err)
			if r.Context().Err() == nil && !response.NoLogs {
				log.Warn("controller request failed", zap.String("path", path), zap.String("from", r.RemoteAddr), zap.Error(err))
			}
			writeJSON(w, status, response)
		})
	}
	addRoute(pathApply, func(ctx context.Context, _ http.ResponseWriter, r request) error {
		return h.Apply(ctx, r.FencingToken, r.Deployment)
	})
	addRoute(pathRemove, func(ctx context.Context, _ http.ResponseWriter, r request) error {
		return h.Remove(ctx, r.FencingToken, r.ID)
	})
	addRoute(pathPurge, func(ctx context.Context, _ http.ResponseWriter, r request) error {
		return h.Purge(ctx, r.FencingToken, r.Volume)
	})
	addRoute(pathPause, func(context.Context, http.ResponseWriter, request) error { return nil })
	addRoute(pathWatch, func(ctx context.Context, w http.ResponseWriter, r request) error {
		serveWatch(ctx, h, w, r.FencingToken)
		return nil
	})
	addRoute(pathLogs, func(ctx context.Context, w http.ResponseWriter, r request) error {
		return serveLogs(ctx, h, w, driver.LogQuery{Cluster: r.Cluster, ID: r.ID, Replica: r.Replica, Tail: r.Tail, Follow: r.Follow})
	})
	addRoute(pathNodes, newUsageHandler(func(ctx context.Context, _ string) ([]model.Node, error) { return h.Nodes(ctx) }))
	addRoute(pathUsage, newUsageHandler(h.Usage))
	addRoute(pathVolumeUsage, newUsageHandler(h.VolumeUsage))
	return requireToken(mux, token)
}

func requireToken(next http.Handler, token string) http.Handler {
	expected := sha256.Sum256([]byte(formatBearer(token)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		actual := sha256.Sum256([]byte(r.Header.Get("Authorization")))
		if subtle.ConstantTimeCompare(actual[:], expected[:]) != 1 || token == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, &errorResponse{Message: "the token was refused: the location's token_file must hold the same token as the host's"})
			return
		}
		httpserver.SetOwner(r.Context(), "controllers")
		next.ServeHTTP(w, r)
	})
}

func formatBearer(token string) string { return "Bearer " + token }

// decodeRequest reads the whole body, because only then does net/http detect that the client has disconnected.
func decodeRequest(w http.ResponseWriter, r *http.Request) (req request, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return req, model.Errorf(model.CodeTooLarge, "a request to a host holds at most %d MiB", maxRequestBytes>>20)
	}
	if err != nil {
		return req, err
	}
	// The library's message is not returned, because it could quote a secret.
	err = jsonv2.Unmarshal(body, &req, jsonv2.RejectUnknownMembers(true))
	if e, ok := errors.AsType[*jsonv2.SemanticError](err); ok && errors.Is(err, jsonv2.ErrUnknownName) {
		return req, model.Errorf(model.CodeInvalid, "the host does not know the request's field %.200s: upgrade `regent host` to the controllers' release", e.JSONPointer)
	}
	if err != nil {
		return req, model.Errorf(model.CodeMalformed, "the request body is not valid JSON for POST %s", r.URL.Path)
	}
	return req, nil
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails if the client has disconnected.
}

func newUsageHandler[T any](measure func(context.Context, string) ([]T, error)) func(context.Context, http.ResponseWriter, request) error {
	return func(ctx context.Context, w http.ResponseWriter, r request) error {
		result, err := measure(ctx, r.Cluster)
		if err == nil {
			writeJSON(w, http.StatusOK, result)
		}
		return err
	}
}

func serveWatch(ctx context.Context, h Host, w http.ResponseWriter, f driver.FencingToken) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.Header().Set("Content-Type", "application/x-ndjson")
	encoder := json.NewEncoder(flushWriter{w})
	err := h.Watch(ctx, f, func(e driver.Event) {
		if ctx.Err() == nil && encoder.Encode(watchMessage{Event: e}) != nil {
			cancel()
		}
	})
	if ctx.Err() == nil {
		last, _ := newErrorResponse(err)
		_ = encoder.Encode(watchMessage{Error: last}) // It fails if the client has disconnected.
	}
}

func serveLogs(ctx context.Context, h Host, w http.ResponseWriter, q driver.LogQuery) error {
	logs, err := h.Logs(ctx, q)
	if err != nil {
		return err
	}
	defer logs.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err = (flushWriter{w}).Write(nil); err == nil { // This sends the response headers before there is any output.
		_, err = io.Copy(flushWriter{w}, logs)
	}
	if err != nil {
		panic(http.ErrAbortHandler) // Only an aborted response lets the client detect a truncated log.
	}
	return nil
}

// flushWriter flushes each write.
type flushWriter struct{ w http.ResponseWriter }

func (s flushWriter) Write(p []byte) (int, error) {
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(streamWriteTimeout)) // Not every writer supports deadlines.
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := s.w.Write(p)
	if err == nil {
		err = control.Flush()
	}
	return n, err
}
