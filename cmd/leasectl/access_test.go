//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/testing/testcert"
	"github.com/leasedhq/leased/leasedtest"
	"github.com/leasedhq/leased/server"
)

func TestCertificatesAndCredentialsReachTheServiceAndTheCommand(t *testing.T) {
	t.Parallel()
	authority, directory := testcert.NewAuthority(t), t.TempDir()
	instance, worker := authority.Issue(t, "instance"), authority.Issue(t, "worker")
	credential, hash := access.NewCredential()
	for name, text := range map[string]string{
		"credential": "\ufeff" + credential + "\r\n",
		"auth.yaml": fmt.Sprintf(`principals:
  - {name: worker, certificates: ["cn:worker"], allow: [{leases: ["*"], permissions: [read, hold]}]}
  - {name: operator, credentials: [%q], allow: [{leases: ["*"], permissions: [read, hold, admin]}]}
`, hash),
	} {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)), func(config *server.Config) {
		config.TLSCert, config.TLSKey, config.TLSClientCA = instance.CertFile, instance.KeyFile, authority.CertFile
		config.AuthFile = filepath.Join(directory, "auth.yaml")
	})
	b, program := bed{t, service.Endpoints()[0], "guarded"}, testbed.Build(t, "cmd/leasectl")
	trust := []string{"--tls-ca", authority.CertFile}
	asWorker := []string{"--tls-ca", authority.CertFile, "--tls-cert", worker.CertFile, "--tls-key", worker.KeyFile}

	b.ends(b.start("get", "--tls", "--timeout", "100ms"), 1, `certificate`)
	b.ends(b.start("get", trust...), 1, `UNAUTHENTICATED`)
	b.ends(b.start("run", append(trust, "--", "true")...), 125, `UNAUTHENTICATED`)
	b.ends(b.start("revoke", asWorker...), 1, `NOT_ALLOWED`)
	b.ends(b.start("run", append(asWorker, "--", program, "check")...), 0, `^current\n$`)

	// A relative path still works for a command that changes its directory.
	run := exec.Command(program, "run", b.name, "--", "sh", "-c", `cd / && "$0" check && "$0" history "$LEASED_NAME"`, program)
	run.Dir = directory
	run.Env = append(os.Environ(), "LEASED_ENDPOINTS="+b.address, "LEASED_TLS_CA="+authority.CertFile, "LEASED_CREDENTIAL_FILE=credential")
	b.ends(testbed.StartProcess(t, run), 0, `(?s)^current\n.* worker@127\.0\.0\.1`)
}
