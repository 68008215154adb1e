package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"

	"github.com/regent-cp/regent/model"
)

// Listener configures the address and TLS of a server that requires a token.
type Listener struct {
	Listen string    `json:"listen,omitzero"`
	TLS    ServerTLS `json:"tls,omitzero"`
	// AllowPlainHTTP permits an address other than loopback without TLS.
	AllowPlainHTTP bool `json:"allow_plain_http,omitzero"`
}

// ServerTLS names a server's PEM files.
type ServerTLS struct {
	CertFile string `json:"cert_file,omitzero"`
	KeyFile  string `json:"key_file,omitzero"`
}

// ClientTLS configures the verification of a server's certificate. Its zero value trusts the system's authorities.
type ClientTLS struct {
	CAFile     string `json:"ca_file,omitzero"`
	ServerName string `json:"server_name,omitzero"`
}

// Load reads the CA file.
func (c ClientTLS) Load() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.ServerName}
	if c.CAFile == "" {
		return config, nil
	}
	pem, err := os.ReadFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("tls.ca_file: %w", err)
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("tls.ca_file: %s holds no PEM certificate", c.CAFile)
	}
	return config, nil
}

func (l *Listener) validate() error {
	if err := ValidateAddress("listen", l.Listen); err != nil {
		return err
	}
	host, _, _ := net.SplitHostPort(l.Listen)
	switch {
	case (l.TLS.CertFile == "") != (l.TLS.KeyFile == ""):
		return model.Invalid("tls", "give both cert_file and key_file")
	case l.TLS.CertFile == "" && !IsLoopback(host) && !l.AllowPlainHTTP:
		return model.Invalid("listen", "plain HTTP on %s would expose tokens and secrets to the network: set tls in the config, or allow_plain_http: true", l.Listen)
	}
	return nil
}

// ValidateAddress checks that the value of field is HOST:PORT.
func ValidateAddress(field, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return model.Invalid(field, "%q is not an address such as %s", address, DefaultAPIListen)
	}
	return nil
}

// IsLoopback reports whether host is localhost or a loopback address.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
