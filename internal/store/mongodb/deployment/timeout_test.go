package deployment_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestTheURICanOnlyRaiseTheConnectTimeout(t *testing.T) {
	for query, want := range map[string]struct{ connect, selection time.Duration }{
		"":                       {2 * time.Second, 5 * time.Second},
		"connectTimeoutMS=0":     {2 * time.Second, 5 * time.Second},
		"connectTimeoutMS=100":   {2 * time.Second, 5 * time.Second},
		"connectTimeoutMS=10000": {10 * time.Second, 13 * time.Second},
		"connectTimeoutMS=10000&serverSelectionTimeoutMS=1000": {10 * time.Second, time.Second},
	} {
		settings, err := deployment.Options("mongodb://127.0.0.1/?"+query, "test")
		if err != nil {
			t.Fatal(err)
		}
		if *settings.ConnectTimeout != want.connect || *settings.ServerSelectionTimeout != want.selection {
			t.Errorf("%q gives %s to connect and %s to find a server", query, *settings.ConnectTimeout, *settings.ServerSelectionTimeout)
		}
	}
}

func TestASlowHandshakeSucceedsWithALongerConnectTimeout(t *testing.T) {
	t.Parallel()
	err := testbed.Client(t).Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "configureFailPoint", Value: "failCommand"},
		{Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"isMaster"}, "appName": "leased/slow", "blockConnection": true, "blockTimeMS": 2100}},
	}).Err()
	if err != nil {
		t.Fatal(err)
	}
	settings, err := deployment.Options(testbed.Mongo(t)+"&connectTimeoutMS=30000", "leased/slow")
	if err != nil {
		t.Fatal(err)
	}
	client, _, err := deployment.Connect(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	_ = client.Disconnect(t.Context())
}
