package app

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"go.uber.org/atomic"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/regent-cp/regent/app/config"
	"github.com/regent-cp/regent/internal/httpserver"
)

// server is an HTTP server whose listener is open.
type server struct {
	name           string
	listener       net.Listener
	tlsFiles       config.ServerTLS
	certificate    atomic.Pointer[tls.Certificate]
	log            *zap.Logger
	maxConnections int
}

// The connection limits of the API or a host, and of monitoring.
const (
	maxConnections           = 4096
	maxMonitoringConnections = 256
	monitoringName           = "monitoring"
)

// getConnectionLimit leaves most descriptors to the store and the drivers. A
// log stream needs one or two in addition to its connection.
func getConnectionLimit(name string) (int, error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return 0, fmt.Errorf("reading RLIMIT_NOFILE: %w", err)
	}
	if name == monitoringName {
		return int(min(maxMonitoringConnections, descriptors.Cur/16)), nil
	}
	return int(min(maxConnections, descriptors.Cur/4)), nil
}

func listen(name string, l config.Listener, log *zap.Logger) (*server, error) {
	s := &server{name: name, tlsFiles: l.TLS, log: log.Named(name)}
	err := s.loadCertificate()
	if err != nil {
		return nil, err
	}
	if s.maxConnections, err = getConnectionLimit(name); err != nil {
		return nil, err
	}
	if s.listener, err = net.Listen("tcp", l.Listen); err != nil {
		return nil, fmt.Errorf("opening the %s port: %w", name, err)
	}
	return s, nil
}

// close closes the listener, unless serve already has.
func (s *server) close() error {
	if err := s.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// readCertificate reads the TLS files. It returns nil if the server has none.
func (s *server) readCertificate() (*tls.Certificate, error) {
	if s.tlsFiles.CertFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(s.tlsFiles.CertFile, s.tlsFiles.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("loading the %s certificate: %w", s.name, err)
	}
	return &certificate, nil
}

// loadCertificate serves the certificate in the TLS files, and keeps the old one if it fails.
func (s *server) loadCertificate() error {
	certificate, err := s.readCertificate()
	if err == nil {
		s.certificate.Store(certificate)
	}
	return err
}

// getAdvertisedAddress returns the listener's address, with the host name in place of an unspecified IP address.
func (s *server) getAdvertisedAddress() string {
	addr := s.listener.Addr().(*net.TCPAddr)
	if hostname, err := os.Hostname(); err == nil && addr.IP.IsUnspecified() {
		return net.JoinHostPort(hostname, strconv.Itoa(addr.Port))
	}
	return addr.String()
}

func (s *server) getURL() string { return s.getScheme() + s.getAdvertisedAddress() }

// getLocalURL returns the URL for clients on this machine.
func (s *server) getLocalURL() string {
	// A certificate is for the machine's name, and seldom for loopback.
	if addr := s.listener.Addr().(*net.TCPAddr); addr.IP.IsUnspecified() && s.tlsFiles.CertFile == "" {
		return s.getScheme() + net.JoinHostPort("127.0.0.1", strconv.Itoa(addr.Port))
	}
	return s.getURL()
}

func (s *server) getScheme() string {
	if s.tlsFiles.CertFile != "" {
		return "https://"
	}
	return "http://"
}

// serve handles requests until ctx is cancelled, and then waits up to shutdownTimeout for those in flight.
func (s *server) serve(ctx context.Context, handler http.Handler, shutdownTimeout time.Duration) error {
	config := httpserver.Config{
		Handler: handler, ShutdownTimeout: shutdownTimeout, MaxConnections: s.maxConnections,
		AnonymousLimiter: rate.NewLimiter(anonymousRequestRate, anonymousRequestRate),
		ErrorLog:         log.New(errorLogWriter{s.log, rate.NewLimiter(errorLogRate, errorLogBurst)}, "", 0),
	}
	if s.tlsFiles.CertFile != "" {
		config.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.certificate.Load(), nil
		}}
	}
	if err := httpserver.Serve(ctx, s.listener, config); err != nil {
		return fmt.Errorf("serving the %s port: %w", s.name, err)
	}
	return nil
}

// anonymousRequestRate limits the requests per second that have no valid token, on each listener.
const anonymousRequestRate = 2000

// The limit on a server's error messages per second. Any peer can cause one, with a failed TLS handshake.
const (
	errorLogRate  = 1
	errorLogBurst = 100
)

type errorLogWriter struct {
	log     *zap.Logger
	limiter *rate.Limiter
}

func (w errorLogWriter) Write(message []byte) (int, error) {
	if w.limiter.Allow() {
		w.log.Warn(string(bytes.TrimSpace(message)))
	}
	return len(message), nil
}
