package gateway_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
	"google.golang.org/grpc/metadata"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/testing/testcert"
	"github.com/leasedhq/leased/internal/wire"
	"github.com/leasedhq/leased/server"
)

func TestTheAuthFileGovernsATokenOverTLS(t *testing.T) {
	t.Parallel()
	authority := testcert.NewAuthority(t)
	certificate := authority.Issue(t, "leased")
	credential, hash := access.NewCredential()
	_, replacement := access.NewCredential()
	path := filepath.Join(t.TempDir(), "auth.yaml")
	allow := func(hash, permissions string) {
		text := fmt.Sprintf("principals: [{name: worker, credentials: [%q], allow: [{leases: [job], permissions: [%s]}]}]", hash, permissions)
		must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	allow(hash, "hold, write")
	instance := gatewaytest.Start(t, func(config *server.Config, _ string) {
		config.TLSCert, config.TLSKey, config.AuthFile = certificate.CertFile, certificate.KeyFile, path
	})
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+credential)
	held, err := instance.Leases.Acquire(ctx, &leasedv1.AcquireRequest{Name: "job"})
	must(t, err)
	request := &leasedv1.FencedURIRequest{Name: "job", Generation: held.GetLease().GetGeneration()}
	response, err := instance.Leases.FencedURI(ctx, request)
	must(t, err)
	uri := response.GetUri()
	if !strings.Contains(uri, "tls=true") || strings.Contains(uri, credential) {
		t.Fatalf("%s must ask for TLS, and not hold the credential", uri)
	}
	read := func(through *gatewaytest.Instance) func() error {
		settings := options.Client().SetTLSConfig(authority.ClientConfig()).SetHosts([]string{through.Gateway})
		rows := gatewaytest.Connect(t, uri, settings).Database(instance.Data).Collection("rows")
		return func() error { return errorOf(rows.CountDocuments(t.Context(), bson.M{})) }
	}
	must(t, read(instance.Another())())
	open := read(instance)
	must(t, open())

	allow(hash, "hold, read")
	testbed.Eventually(t, "the open connection to be refused", func() bool { return hasCode(open(), protocol.Unauthorized) })
	if _, err := instance.Leases.FencedURI(ctx, request); wire.ReasonOf(err) != wire.NotAllowed {
		t.Errorf("FencedURI without write gave %v", err)
	}
	allow(hash, "hold, write")
	testbed.Eventually(t, "the permission to be back", func() bool { return open() == nil })
	allow(replacement, "hold, write")
	testbed.Eventually(t, "the replaced credential to be refused", func() bool { return hasCode(open(), protocol.Unauthorized) })
	if err := read(instance)(); err == nil || !strings.Contains(err.Error(), "AuthenticationFailed") {
		t.Errorf("a new login gave %v", err)
	}
}

func TestATokenDoesNotOutlastARestore(t *testing.T) {
	t.Parallel()
	before := gatewaytest.Start(t)
	token := password(t, before.URI(before.Acquire("job")))
	if failure := dial(t, before.Another()).logIn(token); failure != nil {
		t.Fatal(failure)
	}
	// Of all that after-restore does, the new epoch alone must be enough.
	meta := before.Direct().Client().Database(before.Config.Database).Collection("meta")
	must(t, errorOf(meta.UpdateByID(t.Context(), "meta", bson.M{"$bit": bson.M{"epoch": bson.M{"xor": int64(1)}}})))
	if failure := dial(t, before.Another()).logIn(token); failure == nil || failure.Code != protocol.AuthenticationFailed {
		t.Errorf("a token from before the restore gave %v", failure)
	}
}

func TestAURINamesItsDatabaseAndNeedsACurrentTenure(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	request := &leasedv1.FencedURIRequest{Name: "job", Generation: held.GetGeneration()}
	for _, request.Database = range []string{"", "bank", "caisse-é&%#@+"} {
		response, err := instance.Leases.FencedURI(t.Context(), request)
		must(t, err)
		parsed, err := connstring.ParseAndValidate(response.GetUri())
		if err != nil || parsed.Database != request.GetDatabase() {
			t.Errorf("%s does not name %q: %v", response.GetUri(), request.GetDatabase(), err)
		}
	}
	request.Database = "bank?tls=false"
	if _, err := instance.Leases.FencedURI(t.Context(), request); wire.ReasonOf(err) != wire.FieldInvalid {
		t.Errorf("a bad database gave %v", err)
	}
	request.Database = ""
	instance.Release(held)
	if _, err := instance.Leases.FencedURI(t.Context(), request); wire.ReasonOf(err) != wire.LeaseLost {
		t.Errorf("an ended tenure gave %v", err)
	}
}
