package doctor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	metric "go.opentelemetry.io/otel/metric/noop"
	trace "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// startShardedWithLogins returns the URI of a mongos with one shard, and a client of it as root.
func startShardedWithLogins(t *testing.T) (string, *mongo.Client) {
	t.Helper()
	security := securityArguments(t)
	config := startSet(t, localmongo.Options{Name: "config", Args: slices.Concat(security, []string{"--configsvr"})})
	shard := startSet(t, localmongo.Options{Name: "shard", Args: slices.Concat(security, []string{"--shardsvr"})})
	uri := "mongodb://" + testbed.StartMongos(t, config, security...) + "/"
	anonymous := connect(t, uri)
	testbed.Eventually(t, "mongos to answer", func() bool { return anonymous.Ping(t.Context(), nil) == nil })
	root := createRoot(t, uri)
	administer(t, root, "addShard", "shard/"+shard.Members()[0].Address(), nil)
	return uri, root
}

func serviceConfig(t *testing.T, uri string) mongodb.Config {
	t.Helper()
	recorder, err := telemetry.New(metric.NewMeterProvider(), trace.NewTracerProvider(), slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	return mongodb.Config{URI: uri, Database: "leased", Telemetry: recorder}
}

// expectOrphanKilled abandons a transaction of the service, and has the service end it.
func expectOrphanKilled(t *testing.T, uri string) {
	t.Helper()
	service, err := mongodb.Open(t.Context(), serviceConfig(t, uri))
	if err != nil {
		t.Fatal(err)
	}
	defer service.Close()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	running.Go(func() { service.Run(ctx) })

	frozen := connect(t, withOption(uri, "appName=leased/leased"))
	fences := frozen.Database("leased").Collection("fences")
	begin := func() (*mongo.Session, error) {
		session, err := frozen.StartSession()
		if err != nil {
			t.Fatal(err)
		}
		if err := session.StartTransaction(); err != nil {
			t.Fatal(err)
		}
		_, err = fences.InsertOne(mongo.NewSessionContext(ctx, session), bson.M{"_id": "contended"})
		return session, err
	}
	orphan, err := begin()
	if err != nil {
		t.Fatal(err)
	}
	defer orphan.EndSession(ctx)
	testbed.Eventually(t, "the abandoned transaction to be killed", func() bool {
		service.Unblock("")
		rival, err := begin()
		rival.EndSession(ctx)
		return err == nil
	})
	if orphan.CommitTransaction(ctx) == nil {
		t.Error("the abandoned transaction committed")
	}
}

func TestAShardedClusterWithLogins(t *testing.T) {
	t.Parallel()
	uri, root := startShardedWithLogins(t)
	createServiceUser(t, root)
	service := as("service", uri)

	t.Run("without inprog, doctor asks for it", func(t *testing.T) {
		expect(t, examine(t, service, "leased"), "killSessions", Warning, "inprog")
	})
	t.Run("doctor does not choose the database's primary shard", func(t *testing.T) {
		expect(t, examine(t, service, "leased"), "commands", Warning, "first start")
		if count, err := root.Database("config").Collection("databases").CountDocuments(t.Context(), bson.M{"_id": "leased"}); count > 0 || err != nil {
			t.Errorf("the cluster has %d records of the database: %v", count, err)
		}
	})
	t.Run("with inprog, an abandoned transaction is killed", func(t *testing.T) {
		runDocumented(t, root, "inprog")
		expectOrphanKilled(t, service)
		report := examine(t, service, "leased")
		expect(t, report, "killSessions", OK, "")
		expect(t, report, "commands", OK, "")
		expect(t, report, "change streams", OK, "")
		names, err := root.Database("leased").ListCollectionNames(t.Context(), bson.M{"name": bson.M{"$regex": "^doctor"}})
		if err != nil || len(names) > 0 {
			t.Errorf("doctor left %v behind: %v", names, err)
		}
		if report.Failed() {
			t.Errorf("failed: %v", report)
		}
	})
	t.Run("the role is enough for an upgrade", func(t *testing.T) { expectUpgrade(t, root, service) })
}
