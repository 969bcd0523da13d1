package testbed

import (
	"context"
	"os/exec"
	"path/filepath"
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

// StartSharded returns the URI of two mongos, in front of the shards left and right.
func StartSharded(t testing.TB) string {
	t.Helper()
	config := StartSet(t, localmongo.Options{Name: "config", Args: []string{"--configsvr"}})
	mongod, err := localmongo.Find(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	routers := []string{FreeAddress(t), FreeAddress(t)}
	for _, address := range routers {
		_, port, _ := strings.Cut(address, ":")
		mongos := exec.Command(filepath.Join(filepath.Dir(mongod), "mongos"), "--configdb", "config/"+config.Members()[0].Address(),
			"--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--logpath", filepath.Join(t.TempDir(), "mongos.log"))
		mongos.Env = localmongo.Environment()
		StartProcess(t, mongos)
	}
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
