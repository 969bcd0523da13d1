package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// echoServer names the caller's authorization as every lease's holder.
type echoServer struct {
	leasedv1.UnimplementedLeaseServiceServer
}

func (echoServer) Get(ctx context.Context, _ *leasedv1.GetRequest) (*leasedv1.GetResponse, error) {
	holder := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	return &leasedv1.GetResponse{State: &leasedv1.LeaseState{Lease: &leasedv1.Lease{Holder: holder}}}, nil
}

func TestCredentialReachesOnlyAServerThatTLSTrusts(t *testing.T) {
	handler := grpc.NewServer()
	leasedv1.RegisterLeaseServiceServer(handler, echoServer{})
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	authorities := x509.NewCertPool()
	ask := func(retryFor time.Duration) (client.Leader, error) {
		c, err := client.New([]string{server.Listener.Addr().String()},
			client.TLS(&tls.Config{RootCAs: authorities}), client.Credential("open-sesame"), client.RetryFor(retryFor))
		must(t, err)
		defer c.Close()
		return c.Leader(t.Context(), "job")
	}
	_, err := ask(time.Millisecond)
	wantError(t, err, client.ErrUnavailable)
	if !strings.Contains(err.Error(), "certificate") {
		t.Fatalf("the error does not name the cause: %v", err)
	}

	authorities.AddCert(server.Certificate())
	leader, err := ask(time.Minute)
	must(t, err)
	equal(t, "the authorization", leader.Holder, "Bearer open-sesame")
}

func TestNewRefusesSettingsThatCannotWork(t *testing.T) {
	_, err := client.New([]string{"localhost"})
	wantError(t, err, client.ErrInvalid)
	_, err = client.New(addresses, client.RetryFor(time.Hour))
	wantInvalid(t, err, "RetryFor")
}
