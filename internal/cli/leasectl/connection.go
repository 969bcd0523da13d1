package leasectl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// The variables that Run gives its command. All but envJobKey, envSeat and envFencedURI are read by leasectl.
const (
	EnvEndpoints      = "LEASED_ENDPOINTS"
	EnvTimeout        = "LEASED_TIMEOUT"
	EnvTLS            = "LEASED_TLS"
	EnvTLSCA          = "LEASED_TLS_CA"
	EnvTLSCert        = "LEASED_TLS_CERT"
	EnvTLSKey         = "LEASED_TLS_KEY"
	EnvCredentialFile = "LEASED_CREDENTIAL_FILE" //nolint:gosec // It is a variable's name.
	EnvName           = "LEASED_NAME"
	EnvGeneration     = "LEASED_GENERATION"
	envJobKey         = "LEASED_JOB_KEY"
	envSeat           = "LEASED_SEAT"
	envAlso           = "LEASED_ALSO"
	envFencedURI      = "LEASED_FENCED_URI"
	envOuterTenures   = "LEASED_OUTER_TENURES"
)

// Connection says how to reach the service.
type Connection struct {
	// Endpoints is a list of HOST:PORT with commas between.
	Endpoints string
	// Timeout is how long a service that does not answer is tried.
	Timeout time.Duration
	// TLS is implied by any of the three files.
	TLS                       bool
	CAFile, CertFile, KeyFile string
	CredentialFile            string
}

func (c Connection) addresses() []string {
	return strings.Fields(strings.ReplaceAll(c.Endpoints, ",", " "))
}

func (c Connection) config() (config endpoints.Config, err error) {
	if err := wire.CheckRange("--timeout", c.Timeout, time.Millisecond, endpoints.MaxRetryFor); err != nil {
		return config, err
	}
	if c.TLS || c.CAFile != "" || c.CertFile != "" || c.KeyFile != "" {
		if config.TLS, err = c.tlsConfig(); err != nil {
			return config, err
		}
	}
	if c.CredentialFile != "" {
		text, err := readText(c.CredentialFile)
		if err != nil {
			return config, fmt.Errorf("--credential-file: %w", err)
		}
		if config.Credential = strings.TrimSpace(string(text)); config.Credential == "" {
			return config, fmt.Errorf("--credential-file: %s is empty", c.CredentialFile)
		}
	}
	return config, nil
}

func (c Connection) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		text, err := readText(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", c.CAFile)
		}
	}
	if (c.CertFile == "") != (c.KeyFile == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	if c.CertFile != "" {
		if _, err := c.certificate(nil); err != nil {
			return nil, err
		}
		// A command under Run can outlive a certificate, so each connection reads it anew.
		config.GetClientCertificate = c.certificate
	}
	return config, nil
}

func (c Connection) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &pair, nil
}

// environment lets a command reach the service the same way, from any directory.
func (c Connection) environment() ([]string, error) {
	variables := []string{
		EnvEndpoints + "=" + strings.Join(c.addresses(), ","),
		EnvTimeout + "=" + c.Timeout.String(),
		EnvTLS + "=" + strconv.FormatBool(c.TLS),
	}
	for name, path := range map[string]string{
		EnvTLSCA: c.CAFile, EnvTLSCert: c.CertFile, EnvTLSKey: c.KeyFile, EnvCredentialFile: c.CredentialFile,
	} {
		if path != "" {
			var err error
			if path, err = filepath.Abs(path); err != nil {
				return nil, err
			}
		}
		variables = append(variables, name+"="+path)
	}
	return variables, nil
}

// readText reads a file that an editor may have saved with a byte order mark.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}
