package server

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func TestAURIHasTheGatewaysOfAllLiveInstances(t *testing.T) {
	t.Parallel()
	database, ctx := testbed.Database(t), account{}.context(t)
	api := launch(t, Config{Database: database}).dial(t, nil)
	request := &leasedv1.FencedURIRequest{Name: "job", Generation: api.take(ctx, t, "job", "me")}
	_, err := api.FencedURI(ctx, request)
	wantRefusal(t, "a URI with no gateway", err, wire.NoGateway)

	gateways := []string{testbed.FreeAddress(t), testbed.FreeAddress(t)}
	slices.Sort(gateways)
	for _, address := range gateways {
		launch(t, Config{Database: database, GatewayListen: address})
	}
	response, err := api.FencedURI(ctx, request)
	mustSucceed(t, err)
	if hosts := options.Client().ApplyURI(response.GetUri()).Hosts; !slices.Equal(hosts, gateways) {
		t.Errorf("the URI has the hosts %v, want %v", hosts, gateways)
	}
	mustSucceed(t, connectTo(t, response.GetUri()).Ping(ctx, nil))
}
