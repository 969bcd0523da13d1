//go:build conformance

package conformance

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

const authFile = `principals:
  - name: by-credential
    credentials: [%q]
    allow:
      - leases: ["ours/*"]
        permissions: [read, hold, write]
  - name: by-certificate
    certificates: ["cn:worker"]
    allow:
      - leases: ["ours/*"]
        permissions: [hold]
`

func TestTLSCarriesACredentialOrACertificate(t *testing.T) {
	t.Parallel()
	credential, hash := access.NewCredential()
	authority := issueAuthority(t)
	server := issue(t, authority, &x509.Certificate{Subject: pkix.Name{CommonName: "leased"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	client := issue(t, authority, &x509.Certificate{Subject: pkix.Name{CommonName: "worker"}})
	s := &service{database: testbed.Database(t), data: dataDatabase(t)}
	endpoints := []string{s.startInstance(t, "--tls-cert", server.file, "--tls-key", server.keyFile, "--tls-client-ca", authority.file,
		"--auth-file", save(t, fmt.Appendf(nil, authFile, hash))).Address}

	inEachLanguage(t, func(t *testing.T, language string) {
		name := "ours/" + language
		w := connectWorker(t, language, command{Endpoints: endpoints, TLSCA: authority.file, Credential: credential})
		leader := w.lead(name, longTTL)
		leader.expect("leading")
		leader.tell(s.increment(leader)).expect("done")
		w.send(command{Op: "watch", Name: name}).expect("change")
		w.lead("theirs", longTTL).expectReason("error", "NOT_ALLOWED")

		w = connectWorker(t, language, command{Endpoints: endpoints, TLSCA: authority.file, TLSCert: client.file, TLSKey: client.keyFile})
		leader = w.lead(name+"/mutual", longTTL)
		leader.expect("leading")
		leader.tell(s.increment(leader)).expectReason("error", "NOT_ALLOWED")

		w = connectWorker(t, language, command{Endpoints: endpoints, TLSCA: authority.file, Credential: credential + "X"})
		w.lead(name, longTTL).expectReason("error", "UNAUTHENTICATED")
		w.send(command{Op: "watch", Name: name}).expectReason("error", "UNAUTHENTICATED")
	})
}

func TestTLSRefusesACertificateForAnotherAddress(t *testing.T) {
	t.Parallel()
	authority := issueAuthority(t)
	server := issue(t, authority, &x509.Certificate{Subject: pkix.Name{CommonName: "leased"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 2)}})
	s := &service{database: testbed.Database(t), data: dataDatabase(t)}
	endpoints := []string{s.startInstance(t, "--tls-cert", server.file, "--tls-key", server.keyFile).Address}
	// The other clients leave this check to gRPC.
	t.Run("typescript", func(t *testing.T) {
		w := connectWorker(t, "typescript", command{Endpoints: endpoints, TLSCA: authority.file})
		w.lead("job", longTTL).awaitStatus("unreachable")
		w.awaitLog("127.0.0.1 is not in the cert's list")
	})
}

func issueAuthority(t *testing.T) *certificate {
	t.Helper()
	return issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

type certificate struct {
	template      *x509.Certificate
	key           *ecdsa.PrivateKey
	file, keyFile string
}

// issue makes a certificate, which signs itself if there is no issuer.
func issue(t *testing.T, issuer *certificate, template *x509.Certificate) *certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	c := &certificate{template: template, key: key}
	issuer = cmp.Or(issuer, c)
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer.template, key.Public(), issuer.key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	c.file = save(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
	c.keyFile = save(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	return c
}

func save(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}
