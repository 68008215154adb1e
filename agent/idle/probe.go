package idle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/regent-cp/regent/internal/endpoints"
	"github.com/regent-cp/regent/internal/family"
	"github.com/regent-cp/regent/internal/record"
	"github.com/regent-cp/regent/internal/store"
)

const (
	probeTimeout     = 5 * time.Second
	maxResponseBytes = 1 << 20
)

// newProbeClient uses no proxy and follows no redirect, since a probe carries a secret.
func newProbeClient() *http.Client {
	return &http.Client{
		Timeout:       probeTimeout,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// probeIdleTime returns the time since any of an instance's replicas was last used.
func (c *Controller) probeIdleTime(ctx context.Context, v store.View, inst *record.Instance) (time.Duration, error) {
	resolved := endpoints.Resolve(v, inst.Key())
	if resolved.Workload == nil || resolved.Workload.Workload.Idle == nil {
		return 0, errors.New("idle probe: the ready replicas run a workload that has none")
	}
	w := resolved.Workload.Workload
	addresses := resolved.Serving[w.Idle.Port]
	if len(addresses) < w.Replicas {
		return 0, fmt.Errorf("idle probe: port %s has %d addresses for %d replicas", w.Idle.Port, len(addresses), w.Replicas)
	}
	// The replicas' own secrets take precedence, as a rotation may be pending.
	secrets, err := c.cfg.OpenSecrets(v, inst.Secrets, resolved.Workload.Secrets)
	if err != nil {
		return 0, err
	}
	header := http.Header{}
	for name, text := range w.Idle.Headers {
		value, _ := family.Resolve(text, secrets, nil)
		header.Set(name, value)
	}
	shortest := time.Duration(math.MaxInt64)
	for _, address := range addresses {
		idleTime, err := c.probeReplica(ctx, "http://"+address+w.Idle.Path, header, w.Idle.Field)
		if err != nil {
			return 0, fmt.Errorf("idle probe GET %s on %s failed: %w", w.Idle.Path, address, err)
		}
		shortest = min(shortest, idleTime)
	}
	return shortest, nil
}

// probeReplica never quotes the response in an error, since it is the tenant's text and may contain a secret.
func (c *Controller) probeReplica(ctx context.Context, url string, header http.Header, field string) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	request.Header = header
	response, err := c.client.Do(request)
	switch {
	case os.IsTimeout(err):
		return 0, fmt.Errorf("timeout after %s", probeTimeout)
	case errors.Is(err, syscall.ECONNREFUSED):
		return 0, syscall.ECONNREFUSED
	case err != nil:
		return 0, errors.New("closed connection or malformed HTTP response")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("response status %d", response.StatusCode)
	}
	var value any
	if json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(&value) != nil {
		return 0, errors.New("the response is not JSON")
	}
	for name := range strings.SplitSeq(field, ".") {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	lastUsedAt, ok := parseTime(value)
	if !ok {
		return 0, fmt.Errorf("field %s of the response is not a time", field)
	}
	// The replica's clock set the time, so its Date header avoids clock skew.
	now, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return now.Sub(lastUsedAt), nil
}

// parseTime reads RFC 3339 or Unix seconds. Zero is invalid, since programs use it for "unknown".
func parseTime(value any) (t time.Time, ok bool) {
	const maxUnixSeconds = 1 << 40
	switch v := value.(type) {
	case string:
		t, _ = time.Parse(time.RFC3339, v)
	case float64:
		t = time.UnixMilli(int64(min(max(v, 0), maxUnixSeconds) * 1000))
	}
	return t, t.Unix() > 0
}
