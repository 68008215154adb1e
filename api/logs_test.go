package api_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/testserver"
)

// buildLargeSecret returns an instance document whose secret counts as 31.25 streams.
func buildLargeSecret(version int) string {
	return fmt.Sprintf("secrets: {password: %s%02d}", strings.Repeat("x", 15_998), version)
}

func TestLogsWithLargeSecretsCountAsSeveralStreams(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, buildLargeSecret(0))
	f.openLogs = func(ctx context.Context, _ driver.LogQuery) (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		context.AfterFunc(ctx, func() { _ = writer.Close() })
		return reader, nil
	}
	openLog := func() *http.Response { return f.sendRequest("GET", cachePath+"/logs?follow=true", "") }
	var last *http.Response
	for i := range 1000 / 32 {
		if last = openLog(); last.StatusCode != http.StatusOK {
			t.Fatalf("log %d has status %d", i, last.StatusCode)
		}
	}
	if status := openLog().StatusCode; status != http.StatusTooManyRequests {
		t.Fatalf("one more log has status %d", status)
	}
	_ = last.Body.Close()
	testserver.WaitUntil(t, "the closed log's streams are released", func() bool { return openLog().StatusCode == http.StatusOK })
}

func TestLogEndsWhenItsReplacedSecretsExceedTheLimit(t *testing.T) {
	t.Parallel()
	f := startServer(t)
	f.expectStatus(201, "PUT", cachePath, "{}")
	replica := f.pipeReplicaOutput()
	logs := f.sendRequest("GET", cachePath+"/logs?follow=true", "").Body

	// With the log itself, 31 values count as 969 streams and 32 as 1,001.
	for i := range 32 {
		f.expectStatus(200, "PUT", cachePath, buildLargeSecret(i))
		_, _ = io.WriteString(replica, "\n")
		if _, err := io.ReadFull(logs, make([]byte, 1)); (err != nil) != (i == 31) {
			t.Fatalf("after %d values, the read returned %v", i+1, err)
		}
	}
}
