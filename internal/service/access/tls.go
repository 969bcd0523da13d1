package access

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// TLS returns a listener's settings, or nil if the Gate has no certificate. Each
// handshake uses the files then in force.
func (g *Gate) TLS(protocols ...string) *tls.Config {
	if g.certificate == nil {
		return nil
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := &tls.Config{
				MinVersion:   tls.VersionTLS12,
				NextProtos:   protocols,
				Certificates: []tls.Certificate{g.certificate.current()},
				// A resumed session would rest on files that may have been replaced.
				SessionTicketsDisabled: true,
			}
			if g.clientCAs != nil {
				// Health probes have no certificate. Identify refuses everything else that lacks one.
				config.ClientAuth = tls.VerifyClientCertIfGiven
				config.ClientCAs = g.clientCAs.current()
			}
			return config, nil
		},
	}
}

// CertificateExpiry is when the certificate in force runs out, if there is one.
func (g *Gate) CertificateExpiry() (time.Time, bool) {
	if g.certificate == nil {
		return time.Time{}, false
	}
	return g.certificate.current().Leaf.NotAfter, true
}

func parseKeyPair(contents [][]byte) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return pair, fmt.Errorf("with --tls-key, it must be a PEM certificate and its unencrypted key: %w", err)
	}
	// GODEBUG can make X509KeyPair leave Leaf unset.
	pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	return pair, err
}

func parseAuthorities(contents [][]byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(contents[0]) {
		return nil, errors.New("the file holds no PEM certificate")
	}
	return pool, nil
}
