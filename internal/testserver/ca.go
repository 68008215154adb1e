package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// CA is a certificate authority that lasts for one test.
type CA struct {
	// CertFile holds the authority's own certificate.
	CertFile string

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// KeyPair names the PEM files of a certificate and its key.
type KeyPair struct{ CertFile, KeyFile string }

// NewCA makes an authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{t: t}
	pair, cert, key := ca.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Regent test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	ca.CertFile, ca.cert, ca.key = pair.CertFile, cert, key
	return ca
}

// Issue makes a certificate that serves 127.0.0.1 and localhost, and that
// identifies a client by name and groups.
func (ca *CA) Issue(name string, groups ...string) KeyPair {
	ca.t.Helper()
	pair, _, _ := ca.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	return pair
}

// ClientConfig trusts this authority alone.
func (ca *CA) ClientConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(ca.cert)
	return &tls.Config{RootCAs: roots}
}

func (ca *CA) sign(template *x509.Certificate) (KeyPair, *x509.Certificate, *ecdsa.PrivateKey) {
	t := ca.t
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, parentKey := ca.cert, ca.key
	if parent == nil {
		parent, parentKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(certDER)
	require.NoError(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)

	directory := t.TempDir()
	write := func(name, kind string, der []byte) string {
		return WriteFile(t, directory, name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return KeyPair{write("cert.pem", "CERTIFICATE", certDER), write("key.pem", "EC PRIVATE KEY", keyDER)}, cert, key
}
