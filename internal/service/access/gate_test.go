package access

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/testing/testcert"
)

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openGate(t *testing.T, files Files) *Gate {
	t.Helper()
	gate, err := Open(files)
	if err != nil {
		t.Fatal(err)
	}
	return gate
}

// settle polls often enough for any change to count, and returns what was logged.
func settle(gate *Gate) string {
	var log bytes.Buffer
	for range 4 {
		gate.poll(slog.New(slog.NewTextHandler(&log, nil)))
	}
	return log.String()
}

func TestIdentify(t *testing.T) {
	credential, hash := NewCredential()
	authority := testcert.NewAuthority(t)
	auth := writeFile(t, filepath.Join(t.TempDir(), "auth.yaml"), fmt.Sprintf(`principals:
  - {name: by-credential, credentials: %q}
  - {name: by-uri, certificates: "uri:spiffe://bank/worker"}
  - {name: by-dns, certificates: "dns:worker.example"}
  - {name: by-email, certificates: "email:ops@example.com"}
  - {name: by-cn, certificates: "cn:worker"}`, hash))
	both, onlyCA := openGate(t, Files{ClientCA: authority.CertFile, Auth: auth}), openGate(t, Files{ClientCA: authority.CertFile})

	verified := func(certificate x509.Certificate) *tls.ConnectionState {
		return &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{&certificate}}}
	}
	named := func(name string) x509.Certificate { return x509.Certificate{Subject: pkix.Name{CommonName: name}} }
	worker, spiffe := named("worker"), named("worker")
	spiffe.URIs = []*url.URL{{Scheme: "spiffe", Host: "bank", Path: "/worker"}}

	for name, test := range map[string]struct {
		gate                           *Gate
		credential, principal, refusal string
		connection                     *tls.ConnectionState
	}{
		"no authentication":        {gate: openGate(t, Files{}), credential: "ignored"},
		"credential":               {gate: both, credential: credential, principal: "by-credential"},
		"common name":              {gate: both, connection: verified(worker), principal: "by-cn"},
		"URI before common name":   {gate: both, connection: verified(spiffe), principal: "by-uri"},
		"second DNS name":          {gate: both, connection: verified(x509.Certificate{DNSNames: []string{"x", "Worker.example"}}), principal: "by-dns"},
		"email":                    {gate: both, connection: verified(x509.Certificate{EmailAddresses: []string{"ops@example.com"}}), principal: "by-email"},
		"credential decides":       {gate: both, credential: credential, connection: verified(worker), principal: "by-credential"},
		"wrong credential decides": {gate: both, credential: "wrong", connection: verified(worker), refusal: "credential is not in"},
		"the hash itself":          {gate: both, credential: hash, refusal: "credential is not in"},
		"name of another kind":     {gate: both, connection: verified(named("worker.example")), refusal: `("cn:worker.example") is not in`},
		"unverified certificate":   {gate: both, connection: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{&worker}}, refusal: "needs a client certificate"},
		"nothing":                  {gate: both, refusal: "needs a client certificate"},
		"only a CA":                {gate: onlyCA, connection: verified(worker), principal: "cn:worker"},
		"only a CA, a credential":  {gate: onlyCA, credential: credential, refusal: "needs a client certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			caller, err := test.gate.Identify("peer", test.credential, test.connection)
			wantError(t, err, test.refusal)
			if caller.Principal != test.principal || caller.Known() != (err == nil) {
				t.Errorf("got principal %q, known %v; want %q", caller.Principal, caller.Known(), test.principal)
			}
			if unrestricted := err == nil && test.gate != both; caller.May(Admin, "any") != unrestricted {
				t.Errorf("May is %v", !unrestricted)
			}
		})
	}
}

func TestARequestWithNoCallerMayDoNothing(t *testing.T) {
	if caller := FromContext(t.Context()); caller.Known() || caller.May(Read, "a") || caller.MayUnder(Read, "") {
		t.Error("a caller that was never identified has permissions")
	}
}

func TestCallersFollowTheAuthFile(t *testing.T) {
	credential, hash := NewCredential()
	file := func(name, leases string) string {
		return fmt.Sprintf("principals:\n- name: %s\n  credentials: %s\n  allow: {leases: %q, permissions: read}\n", name, hash, leases)
	}
	path := writeFile(t, filepath.Join(t.TempDir(), "auth.yaml"), file("team", "a"))
	gate := openGate(t, Files{Auth: path})
	caller, err := gate.Identify("peer", credential, nil)
	wantError(t, err, "")
	expect := func(step string, readsA, readsB bool, stale int64) {
		t.Helper()
		if caller.May(Read, "a") != readsA || caller.May(Read, "b") != readsB || gate.Stale() != stale {
			t.Fatalf("%s: reads a %v, reads b %v, stale %d", step, caller.May(Read, "a"), caller.May(Read, "b"), gate.Stale())
		}
	}

	writeFile(t, path, file("team", "b"))
	gate.poll(slog.New(slog.DiscardHandler))
	expect("a file seen once may be half written", true, false, 0)
	settle(gate)
	expect("changed", false, true, 0)

	writeFile(t, path, file("team", "*a"))
	if log := settle(gate); strings.Count(log, "reload failed") != 1 || !strings.Contains(log, "line 4") {
		t.Errorf("want one failure with its line, got: %s", log)
	}
	expect("broken", false, true, 1)

	wantError(t, os.Remove(path), "")
	settle(gate)
	expect("removed", false, true, 1)

	writeFile(t, path, file("team", "*"))
	settle(gate)
	expect("mended", true, true, 0)

	writeFile(t, path, file("another team", "*"))
	settle(gate)
	expect("credential given to another principal", false, false, 0)
}

func TestACertificateWithoutItsKeyIsNotPutInForce(t *testing.T) {
	authority := testcert.NewAuthority(t)
	first, second := authority.Issue(t, "first"), authority.Issue(t, "second")
	gate := openGate(t, Files{Cert: first.CertFile, Key: first.KeyFile})
	for _, step := range []struct{ from, to, want string }{{second.CertFile, first.CertFile, "first"}, {second.KeyFile, first.KeyFile, "second"}} {
		wantError(t, os.Rename(step.from, step.to), "")
		settle(gate)
		if got := gate.certificate.current().Leaf.Subject.CommonName; got != step.want {
			t.Errorf("serving %q, want %q", got, step.want)
		}
	}
}

func TestUnusableFilesNameTheirFlag(t *testing.T) {
	authority := testcert.NewAuthority(t)
	pair, dir := authority.Issue(t, "server"), t.TempDir()
	huge := writeFile(t, filepath.Join(dir, "huge"), strings.Repeat("#", maxFileBytes+1))
	for _, test := range []struct {
		files       Files
		flag, cause string
	}{
		{Files{Cert: pair.CertFile, Key: authority.KeyFile}, "--tls-cert", "does not match"},
		{Files{Cert: pair.KeyFile, Key: pair.CertFile}, "--tls-cert", "switched"},
		{Files{ClientCA: pair.KeyFile}, "--tls-client-ca", "no PEM certificate"},
		{Files{Auth: filepath.Join(dir, "missing")}, "--auth-file", "no such file"},
		{Files{Auth: dir}, "--auth-file", "not a regular file"},
		{Files{Auth: huge}, "--auth-file", "larger than 4 MiB"},
	} {
		_, err := Open(test.files)
		wantError(t, err, test.flag)
		wantError(t, err, test.cause)
	}
}
