//go:build integration && linux

package deploy_test

import (
	"context"
	"crypto/tls"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// fencedURI returns the URI of a lease's first tenure. The credential may be empty.
func fencedURI(t *testing.T, address, name string, transport credentials.TransportCredentials, credential string) string {
	t.Helper()
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	must(t, err)
	defer func() { _ = connection.Close() }()
	ctx := t.Context()
	if credential != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+credential)
	}
	fenced, err := leasedv1.NewLeaseServiceClient(connection).FencedURI(ctx, &leasedv1.FencedURIRequest{Name: name, Generation: 1})
	must(t, err)
	return fenced.GetUri()
}

// expectCommit has a driver commit a transaction through a URI, which must name exactly these gateways.
func expectCommit(t *testing.T, uri string, gateways []string, trust *tls.Config) {
	t.Helper()
	settings := options.Client().ApplyURI(uri)
	if !slices.Equal(settings.Hosts, gateways) || (settings.TLSConfig == nil) != (trust == nil) {
		t.Fatalf("the URI has the hosts %v and TLS %t, want %v", settings.Hosts, settings.TLSConfig != nil, gateways)
	}
	driver, err := mongo.Connect(settings.SetTLSConfig(trust))
	must(t, err)
	defer func() { _ = driver.Disconnect(t.Context()) }()
	session, err := driver.StartSession()
	must(t, err)
	defer session.EndSession(t.Context())
	_, err = session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
		return driver.Database("bank").Collection("payments").InsertOne(ctx, bson.M{})
	})
	must(t, err)
}
