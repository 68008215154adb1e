// Package client is the Go client of Regent's REST API. It returns the API's errors as *model.Error.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/regent-cp/regent/model"
)

// readBufferSize is the buffer size for lists and watches.
const readBufferSize = 64 << 10

// Config holds a Client's addresses, credentials and timeout.
type Config struct {
	// Addresses are controllers' URLs; a bare host:port means plain HTTP.
	// When one fails the next is tried, and used from then on.
	Addresses []string
	Token     string
	// Tenant is the default for calls that name no tenant.
	Tenant string
	// CAFile holds PEM certificates to trust instead of the system's.
	CAFile string
	// ResponseTimeout limits the time until a controller's response header, in
	// addition to any requested wait. The default is 15 s.
	ResponseTimeout time.Duration
}

// Client calls the API. It is safe for concurrent use.
type Client struct {
	addresses       []string
	token           string
	tenant          string
	responseTimeout time.Duration
	http            *http.Client
	// preferredIndex is the index of the address that is tried first.
	preferredIndex *atomic.Int64
}

// New returns a Client. It does not contact any controller.
func New(cfg Config) (*Client, error) {
	if len(cfg.Addresses) == 0 {
		return nil, errors.New("no controller address: Config.Addresses is empty")
	}
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       30 * time.Second,
		ExpectContinueTimeout: 3 * time.Second,
	}
	if cfg.CAFile != "" {
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("CA file %s has no PEM certificate", cfg.CAFile)
		}
	}
	c := &Client{
		token:           strings.TrimSpace(cfg.Token),
		tenant:          cfg.Tenant,
		responseTimeout: cmp.Or(cfg.ResponseTimeout, 15*time.Second),
		preferredIndex:  new(atomic.Int64),
		http: &http.Client{
			Transport: transport,
			// Following a redirect would turn a write into a GET that succeeds.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	for _, address := range cfg.Addresses {
		base := strings.TrimRight(strings.TrimSpace(address), "/")
		if !strings.Contains(base, "://") {
			base = "http://" + base
		}
		if u, err := url.Parse(base); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("%q is not an address such as http://127.0.0.1:7720", address)
		}
		c.addresses = append(c.addresses, base)
	}
	return c, nil
}

// WithTenant returns a client that shares c's connections and has another default tenant.
func (c *Client) WithTenant(tenant string) *Client {
	other := *c
	other.tenant = tenant
	return &other
}

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// request is one call, which may be sent to several controllers in turn.
type request struct {
	method string
	path   string
	query  url.Values
	header http.Header
	body   []byte
	// stream, if set, is sent in place of body.
	stream *streamBody
	// wait is added to the response timeout.
	wait time.Duration
	// isIdempotent is true if a repetition has the same effect and response as a single request.
	isIdempotent bool
}

// streamBody is a request body that can be read only once.
type streamBody struct {
	reader    io.Reader
	isStarted atomic.Bool
	readError atomic.Pointer[error]
}

func (b *streamBody) Read(p []byte) (int, error) {
	b.isStarted.Store(true)
	n, err := b.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.readError.Store(&err)
	}
	return n, err
}

func newRequest(method string, segments ...string) *request {
	path := "/v1"
	for _, s := range segments {
		path += "/" + url.PathEscape(s)
	}
	return &request{method: method, path: path, query: url.Values{}, header: http.Header{}, isIdempotent: method == http.MethodGet}
}

// withQuery adds a query parameter for each value that is not empty.
func (r *request) withQuery(name string, values ...string) *request {
	for _, v := range values {
		if v != "" {
			r.query.Add(name, v)
		}
	}
	return r
}

// send tries each controller until one responds. It fails over only if the request
// is idempotent or cannot have had an effect.
func (c *Client) send(ctx context.Context, r *request) (*http.Response, error) {
	if strings.Contains(r.path+"/", "//") {
		return nil, model.Errorf(model.CodeInvalid, "a name is missing from %s", r.path)
	}
	var failures []error
	first := int(c.preferredIndex.Load())
	for n := range c.addresses {
		i := (first + n) % len(c.addresses)
		resp, err := c.sendTo(ctx, c.addresses[i], r)
		switch {
		case ctx.Err() != nil && err != nil:
			return nil, ctx.Err()
		case err == nil, isPermanentError(err):
			c.preferredIndex.Store(int64(i))
			return resp, err
		}
		c.preferredIndex.Store(int64((i + 1) % len(c.addresses)))
		if !r.isIdempotent && model.CodeOf(err) != model.CodeBusy && !isConnectError(err) {
			return nil, fmt.Errorf("%w (the change may or may not have been made)", err)
		}
		if failures = append(failures, err); r.stream != nil && r.stream.isStarted.Load() {
			break
		}
	}
	return nil, errors.Join(failures...)
}

// isPermanentError reports whether err is an API error that a retry on any controller would return again.
func isPermanentError(err error) bool {
	apiError, ok := errors.AsType[*model.Error](err)
	return ok && apiError.Code != model.CodeUnavailable && apiError.Code != model.CodeBusy
}

// isConnectError reports whether err occurred before the request was sent.
func isConnectError(err error) bool {
	op, isNetworkError := errors.AsType[*net.OpError](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return isUntrusted || isNetworkError && op.Op == "dial"
}

func (c *Client) sendTo(ctx context.Context, address string, r *request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, r.method, address+r.path, bytes.NewReader(r.body))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header = r.header.Clone()
	req.Header.Set("Authorization", "Bearer "+c.token)
	if r.stream != nil {
		req.Body, req.GetBody, req.ContentLength = io.NopCloser(r.stream), nil, -1
		// A busy controller then responds before the stream is read, so the next one can be tried.
		req.Header.Set("Expect", "100-continue")
	}
	timeout := c.responseTimeout + r.wait
	timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no response within %s", timeout)) })
	defer timer.Stop()
	resp, err := c.http.Do(req)
	if err != nil {
		cancel(nil)
		return nil, fmt.Errorf("cannot reach %s: %w", address, errors.Unwrap(err))
	}
	resp.Body = &cancelingBody{ReadCloser: resp.Body, cancel: cancel}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, decodeError(address, resp)
	}
	return resp, nil
}

// cancelingBody cancels its request's context when it is closed.
type cancelingBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *cancelingBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func decodeError(address string, resp *http.Response) *model.Error {
	var p model.Problem
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&p) == nil && p.Detail != "" {
		return p.Err()
	}
	// This came from a proxy, or from something that is not Regent.
	code := model.CodeFor(resp.StatusCode)
	if resp.StatusCode == http.StatusBadGateway || resp.StatusCode == http.StatusGatewayTimeout {
		code = model.CodeUnavailable
	}
	return model.Errorf(code, "%s responded with %s", address, resp.Status)
}

// readResponse sends r and returns the complete response body and the header.
func (c *Client) readResponse(ctx context.Context, r *request) ([]byte, http.Header, error) {
	resp, err := c.send(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	buf := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<26)+bytes.MinRead))
	if _, err := buf.ReadFrom(resp.Body); err != nil {
		return nil, nil, r.wrapReadError(err)
	}
	return buf.Bytes(), resp.Header, nil
}

// singlePassOptions omits the pass that validates a whole response before decoding
// it, for the "List" row of test/bench.
var singlePassOptions = jsonv2.JoinOptions(json.DefaultOptionsV1(), json.ReportErrorsWithLegacySemantics(false))

func (r *request) decode(data []byte, into any) error {
	return r.wrapReadError(jsonv2.Unmarshal(data, into, singlePassOptions))
}

// wrapReadError adds the request's method and path to err, and returns nil if err is nil.
func (r *request) wrapReadError(err error) error {
	if err != nil {
		return fmt.Errorf("read the response to %s %s: %w", r.method, r.path, err)
	}
	return nil
}

func fetch[T any](ctx context.Context, c *Client, r *request) (*T, error) {
	data, _, err := c.readResponse(ctx, r)
	if err != nil {
		return nil, err
	}
	v := new(T)
	if err := r.decode(data, v); err != nil {
		return nil, err
	}
	return v, nil
}

// fetchAll requests every page of a list, and decodes each as it arrives.
func fetchAll[T any](ctx context.Context, c *Client, r *request) ([]T, error) {
	// Growing a slice of pointers copies less than growing one of items (the "List" row of test/bench).
	var pointers []*T
	for {
		resp, err := c.send(ctx, r)
		if err != nil {
			return nil, err
		}
		var page model.List[*T]
		err = jsonv2.UnmarshalRead(bufio.NewReaderSize(resp.Body, readBufferSize), &page, singlePassOptions)
		resp.Body.Close()
		if err != nil {
			return nil, r.wrapReadError(err)
		}
		if pointers = append(pointers, page.Items...); page.Next == "" {
			break
		}
		r.query.Set("after", page.Next)
	}
	items := make([]T, len(pointers))
	for i, item := range pointers {
		if item != nil {
			items[i] = *item
		}
	}
	return items, nil
}

func newGet(segments ...string) *request { return newRequest(http.MethodGet, segments...) }
