package httpserver

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// timeoutWriter applies writeTimeout to each write, until the handler sets a write deadline of its own.
type timeoutWriter struct {
	http.ResponseWriter
	control            *http.ResponseController
	isHTTP2            bool
	hasHandlerDeadline atomic.Bool
}

func (w *timeoutWriter) Write(p []byte) (written int, err error) {
	defer w.stopTimeout()
	for chunk := range slices.Chunk(p, writeChunkSize) {
		w.setDeadline(time.Now().Add(writeTimeout))
		n, err := w.ResponseWriter.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError is called by http.ResponseController.
func (w *timeoutWriter) FlushError() error {
	defer w.stopTimeout()
	w.setDeadline(time.Now().Add(writeTimeout))
	return w.control.Flush()
}

// SetWriteDeadline is called by http.ResponseController.
func (w *timeoutWriter) SetWriteDeadline(deadline time.Time) error {
	w.hasHandlerDeadline.Store(true)
	return w.control.SetWriteDeadline(deadline)
}

// Unwrap is called by http.ResponseController.
func (w *timeoutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// stopTimeout is needed because an HTTP/2 stream is reset at its deadline even if no write is in progress.
func (w *timeoutWriter) stopTimeout() {
	if w.isHTTP2 {
		w.setDeadline(time.Time{})
	}
}

func (w *timeoutWriter) setDeadline(deadline time.Time) {
	if !w.hasHandlerDeadline.Load() {
		_ = w.control.SetWriteDeadline(deadline) // On a closed connection, the write fails too.
	}
}
