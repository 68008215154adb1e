package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/regent-cp/regent/internal/driver"
	"github.com/regent-cp/regent/internal/driver/host/validation"
	"github.com/regent-cp/regent/model"
)

const (
	dialTimeout = 5 * time.Second
	// watchIdleTimeout is how long a watch may receive no message before it fails.
	watchIdleTimeout = 3 * driver.HeartbeatInterval
)

var errWatchIdle = fmt.Errorf("watch received no message for %s", watchIdleTimeout)

// Driver is a driver.Driver, driver.UsageProvider and driver.Pauser for a host that runs `regent host`.
type Driver struct {
	address   string
	token     string
	transport *http.Transport

	mu    sync.Mutex
	pause pauseState
	// pauseChanged is closed and replaced by each call of Pause.
	pauseChanged chan struct{}
}

// New returns the driver for the host at an http or https address. It does no
// I/O. If tlsConfig is nil, https uses the system's root certificates.
func New(address, token string, tlsConfig *tls.Config) (*Driver, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil, model.Invalid("address", "a host's address looks like http://127.0.0.1:7722 or https://edge-1:7722")
	}
	if token == "" {
		return nil, model.Invalid("token_file", "a host needs a token")
	}
	// A bare transport follows no redirect and uses no proxy, so secrets go to that address alone.
	return &Driver{address: strings.TrimRight(address, "/"), token: token, pauseChanged: make(chan struct{}), transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: dialTimeout,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}, nil
}

// Close closes the idle connections.
func (d *Driver) Close() error {
	d.transport.CloseIdleConnections()
	return nil
}

// ValidateWorkload implements driver.Driver.
func (d *Driver) ValidateWorkload(w, previous *model.Workload) error {
	return validation.ValidateWorkload(w, previous)
}

// Apply implements driver.Driver.
func (d *Driver) Apply(ctx context.Context, f driver.FencingToken, deployment driver.Deployment) error {
	return d.sendWrite(ctx, pathApply, request{FencingToken: f, Deployment: deployment})
}

// Remove implements driver.Driver.
func (d *Driver) Remove(ctx context.Context, f driver.FencingToken, id string) error {
	return d.sendWrite(ctx, pathRemove, request{FencingToken: f, ID: id})
}

// Purge implements driver.Driver.
func (d *Driver) Purge(ctx context.Context, f driver.FencingToken, v driver.VolumeID) error {
	return d.sendWrite(ctx, pathPurge, request{FencingToken: f, Volume: v})
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, f driver.FencingToken, emit func(driver.Event)) error {
	var pauseSender sync.WaitGroup
	defer pauseSender.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idleTimer := time.AfterFunc(watchIdleTimeout, func() { cancel(errWatchIdle) })
	defer idleTimer.Stop()
	_, pauseChanged := d.getPauseState() // The watch request carries every earlier change.
	body, err := d.post(ctx, pathWatch, request{FencingToken: f})
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; idleTimer.Reset(watchIdleTimeout) {
		var m watchMessage
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return d.wrapError(errors.New("the host closed the watch connection"))
		} else if err != nil {
			return d.wrapError(err)
		}
		if m.Error != nil {
			return d.wrapError(m.Error.toError())
		}
		if m.Observation == nil && (m.Type == driver.EventChanged || m.Type == driver.EventDeleted) {
			return d.wrapError(fmt.Errorf("invalid watch event: type %q has no observation field", m.Type))
		}
		if m.Type == driver.EventSynced && m.Capabilities.Has(model.CapabilityRemotePause) {
			// A failure ends the watch, and the next watch request carries the state.
			pauseSender.Go(func() { cancel(d.sendPauseChanges(ctx, f, pauseChanged)) })
		}
		emit(m.Event)
	}
}

// Logs implements driver.Driver.
func (d *Driver) Logs(ctx context.Context, q driver.LogQuery) (io.ReadCloser, error) {
	return d.post(ctx, pathLogs, request{Cluster: q.Cluster, ID: q.ID, Replica: q.Replica, Tail: q.Tail, Follow: q.Follow})
}

// Nodes implements driver.UsageProvider.
func (d *Driver) Nodes(ctx context.Context) ([]model.Node, error) {
	return fetchList[model.Node](ctx, d, pathNodes, "")
}

// Usage implements driver.UsageProvider.
func (d *Driver) Usage(ctx context.Context, cluster string) ([]driver.Usage, error) {
	return fetchList[driver.Usage](ctx, d, pathUsage, cluster)
}

// VolumeUsage implements driver.UsageProvider.
func (d *Driver) VolumeUsage(ctx context.Context, cluster string) ([]driver.VolumeUsage, error) {
	return fetchList[driver.VolumeUsage](ctx, d, pathVolumeUsage, cluster)
}

func fetchList[T any](ctx context.Context, d *Driver, path, cluster string) (result []T, err error) {
	body, err := d.post(ctx, path, request{Cluster: cluster})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return nil, d.wrapError(err)
	}
	return result, nil
}

func (d *Driver) sendWrite(ctx context.Context, path string, r request) error {
	body, err := d.post(ctx, path, r)
	if err != nil {
		return err
	}
	return body.Close()
}

// post sends a request, and returns the response body if the status is 200.
func (d *Driver) post(ctx context.Context, path string, r request) (io.ReadCloser, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.address+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", formatBearer(d.token))
	req.Header.Set("Content-Type", "application/json")
	pause, _ := d.getPauseState()
	req.Header.Set(pauseHeader, pause.String())
	req.Header["Idempotency-Key"] = nil // Lets the transport retry on a connection that the host had closed.
	resp, err := d.transport.RoundTrip(req)
	if err != nil {
		return nil, d.wrapError(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var e errorResponse
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&e) != nil || e.Message == "" && e.Code == "" {
		return nil, d.wrapError(fmt.Errorf("POST %s returned %s; check that the address and scheme are those of a `regent host`", path, resp.Status))
	}
	if e.NoLogs || e.Code != "" {
		return nil, e.toError()
	}
	return nil, d.wrapError(e.toError())
}

func (d *Driver) wrapError(err error) error { return fmt.Errorf("host %s: %w", d.address, err) }
