package testbed

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

// StartSet runs a replica set of the test's own.
func StartSet(t testing.TB, settings localmongo.Options) *localmongo.ReplicaSet {
	t.Helper()
	set, err := localmongo.Start(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := set.Stop(); err != nil {
			t.Error(err)
		}
	})
	return set
}

// StartSharded returns the URI of two mongos that take fail points, in front of the shards left and right.
func StartSharded(t testing.TB) string {
	t.Helper()
	config := StartSet(t, localmongo.Options{Name: "config", Args: []string{"--configsvr"}})
	const failPoints = "--setParameter=enableTestCommands=1"
	routers := []string{StartMongos(t, config, failPoints), StartMongos(t, config, failPoints)}
	uri := "mongodb://" + strings.Join(routers, ",") + "/"
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Disconnect(context.Background()) }()
	for _, name := range []string{"left", "right"} {
		shard := StartSet(t, localmongo.Options{Name: name, Args: []string{"--shardsvr"}})
		add := bson.D{{Key: "addShard", Value: name + "/" + shard.Members()[0].Address()}, {Key: "name", Value: name}}
		if err := client.Database("admin").RunCommand(t.Context(), add).Err(); err != nil {
			t.Fatal(err)
		}
	}
	return uri
}
