package server

import (
	"crypto/tls"
	"net/http"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testcert"
	"github.com/leasedhq/leased/internal/wire"
)

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	authority := testcert.NewAuthority(t)
	own := authority.Issue(t, "leased")
	worker := account{entry: `- {name: worker, certificates: "cn:worker", allow: {leases: job, permissions: [hold, read]}}`}
	running := launch(t, Config{TLSCert: own.CertFile, TLSKey: own.KeyFile, TLSClientCA: authority.CertFile, AuthFile: authFileOf(t, worker)})
	ctx, get := t.Context(), &leasedv1.GetRequest{Name: "job"}

	certified := authority.ClientConfig(authority.Issue(t, "worker"))
	api := running.dial(t, certified)
	_, err := api.Release(ctx, &leasedv1.ReleaseRequest{Name: "job", Generation: api.take(ctx, t, "job", "a")})
	mustSucceed(t, err)
	if state, err := api.Get(ctx, get); state.GetState().GetPrevious().GetPrincipal() != "worker" {
		t.Errorf("the tenure does not name its principal: %v, %v", state, err)
	}
	if code, page := running.fetch(t, "/", visit{secured: certified}); code != http.StatusOK {
		t.Errorf("the status page with a certificate: %d %s", code, page)
	}

	for what, secured := range map[string]*tls.Config{
		"no certificate":      authority.ClientConfig(),
		"an unlisted subject": authority.ClientConfig(authority.Issue(t, "visitor")),
	} {
		api := running.dial(t, secured)
		_, err = api.Get(ctx, get)
		wantRefusal(t, what, err, wire.Unauthenticated)
		_, err = healthv1.NewHealthClient(api).Check(ctx, &healthv1.HealthCheckRequest{})
		mustSucceed(t, err)
		page, _ := running.fetch(t, "/", visit{secured: secured})
		alive, _ := running.fetch(t, "/healthz", visit{secured: secured})
		if page != http.StatusUnauthorized || alive != http.StatusOK {
			t.Errorf("%s: / is %d and /healthz %d", what, page, alive)
		}
	}
	for what, secured := range map[string]*tls.Config{
		"no TLS":            nil,
		"another authority": authority.ClientConfig(testcert.NewAuthority(t).Issue(t, "worker")),
	} {
		if _, err := running.dial(t, secured).Get(ctx, get); status.Code(err) != codes.Unavailable {
			t.Errorf("%s: got %v, want a failed connection", what, err)
		}
	}
}

func TestCertificatesRotateWithoutARestart(t *testing.T) {
	t.Parallel()
	old, fresh := testcert.NewAuthority(t), testcert.NewAuthority(t)
	oldOwn, freshOwn := old.Issue(t, "leased"), fresh.Issue(t, "leased")
	oldWorker, freshWorker := old.Issue(t, "worker"), fresh.Issue(t, "worker")
	running := launch(t, Config{TLSCert: oldOwn.CertFile, TLSKey: oldOwn.KeyFile, TLSClientCA: old.CertFile})
	connected := running.dial(t, old.ClientConfig(oldWorker))
	renew := &leasedv1.RenewRequest{Name: "job", Generation: connected.take(t.Context(), t, "job", "a")}

	mustSucceed(t, os.Rename(freshOwn.CertFile, oldOwn.CertFile))
	mustSucceed(t, os.Rename(freshOwn.KeyFile, oldOwn.KeyFile))
	mustSucceed(t, os.Rename(fresh.CertFile, old.CertFile))
	running.log.await(t, "reloaded", "flag", "--tls-cert")
	running.log.await(t, "reloaded", "flag", "--tls-client-ca")

	for _, api := range []stubs{connected, running.dial(t, fresh.ClientConfig(freshWorker))} {
		_, err := api.Renew(t.Context(), renew)
		mustSucceed(t, err)
	}
	if code, _ := running.fetch(t, "/", visit{secured: fresh.ClientConfig(freshWorker)}); code != http.StatusOK {
		t.Errorf("HTTP with the new certificates: %d", code)
	}
	if _, err := running.dial(t, fresh.ClientConfig(oldWorker)).Renew(t.Context(), renew); status.Code(err) != codes.Unavailable {
		t.Errorf("a new connection with the old authority's certificate: %v", err)
	}
}
