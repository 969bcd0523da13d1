//go:build integration && linux

package upgrade

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// startSet starts a replica set that ends no abandoned transaction by itself.
func startSet(t *testing.T, settings localmongo.Options) *localmongo.ReplicaSet {
	t.Helper()
	settings.Args = append(settings.Args, "--setParameter=transactionLifetimeLimitSeconds=3600")
	set, err := localmongo.Start(t.Context(), settings)
	must(t, err)
	t.Cleanup(func() { _ = set.Stop() })
	return set
}

func start80(t *testing.T) string { return startSet(t, localmongo.Options{}).URI() }

func start70(t *testing.T) string {
	mongod, err := localmongo.Install(t.Context(), "7.0.34", os.Stderr)
	must(t, err)
	return startSet(t, localmongo.Options{Mongod: mongod}).URI()
}

func startSharded(t *testing.T) string {
	uri := "mongodb://" + testbed.StartMongos(t, startSet(t, localmongo.Options{Name: "config", Args: []string{"--configsvr"}})) + "/"
	shard := startSet(t, localmongo.Options{Name: "shard", Args: []string{"--shardsvr"}})
	must(t, connect(t, uri).Database("admin").RunCommand(t.Context(), bson.M{"addShard": "shard/" + shard.Members()[0].Address()}).Err())
	return uri
}

func TestAnInstanceFrozenAcrossTheSwitchCommitsNothing(t *testing.T) {
	t.Parallel()
	// They mostly wait, so they run together however few processors there are.
	var running sync.WaitGroup
	for name, start := range map[string]func(*testing.T) string{"8.0": start80, "7.0": start70, "mongos": startSharded} {
		running.Go(func() { t.Run(name, func(t *testing.T) { checkFrozen(newSite(t, start(t))) }) })
	}
	running.Wait()
}

func checkFrozen(s *site) {
	t := s.t
	ctx := t.Context()
	old := s.serve(s.released)
	must(t, old.release(ctx, old.hold("idle")))
	ended := old.hold("ended")
	must(t, old.release(ctx, ended))
	tenures := map[string]*leasedv1.Lease{}
	for _, name := range []string{"open", "renewed", "written", "unfenced", "released", "revoked", "refused"} {
		tenures[name] = old.hold(name)
	}
	must(t, old.increment(ctx, tenures["written"], "first"))
	must(t, old.renew(ctx, tenures["renewed"]))
	stopWriting := freezeInATransaction(old, tenures["open"])

	s.expect(s.command(s.current, "upgrade"), 0, "has been switched")
	before := s.dump()
	old.Thaw()

	// A definite refusal would be as wrong as a success: another instance may decide otherwise.
	calling, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	failure := func(_ any, err error) error { return err }
	var calls sync.WaitGroup
	for what, call := range map[string]func() error{
		"a new lease":          func() error { return failure(old.acquire(calling, "new", "")) },
		"a grant":              func() error { return failure(old.acquire(calling, "ended", "")) },
		"a refusal's receipt":  func() error { return failure(old.acquire(calling, "refused", "id")) },
		"a renewal":            func() error { return old.renew(calling, tenures["renewed"]) },
		"a release":            func() error { return old.release(calling, tenures["released"]) },
		"a revocation":         func() error { return failure(old.Revoke(calling, &leasedv1.RevokeRequest{Name: "revoked"})) },
		"a write":              func() error { return old.increment(calling, tenures["written"], "") },
		"a write with an id":   func() error { return old.increment(calling, tenures["written"], "second") },
		"a first write":        func() error { return old.increment(calling, tenures["unfenced"], "") },
		"a stale write's note": func() error { return old.increment(calling, ended, "stale") },
		"a purge":              func() error { return old.purge(calling, "idle") },
	} {
		calls.Go(func() {
			if err := call(); status.Code(err) != codes.Unavailable && status.Code(err) != codes.DeadlineExceeded {
				t.Errorf("%s gave %v", what, err)
			}
		})
	}
	calls.Wait()
	stopWriting()
	testbed.Eventually(t, "the older instance to be unready", func() bool {
		response, err := http.Get("http://" + old.HTTPAddress + "/readyz")
		must(t, err)
		_ = response.Body.Close()
		return response.StatusCode == http.StatusServiceUnavailable
	})
	after := s.dump()
	for _, document := range after {
		if !slices.Contains(before, document) {
			t.Errorf("the older instance stored %s", document)
		}
	}
	if len(after) != len(before) {
		t.Errorf("%d documents became %d", len(before), len(after))
	}

	// It is no obstacle either.
	current := s.serve(s.current)
	for _, held := range tenures {
		must(t, current.renew(ctx, held))
		must(t, current.increment(ctx, held, "after"))
	}
}

// freezeInATransaction keeps the instance writing, and freezes it until that catches a transaction open.
func freezeInATransaction(old *node, held *leasedv1.Lease) (stopWriting func()) {
	ctx, cancel := context.WithCancel(old.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		// Without a receipt, a write's next step is its commit.
		for old.increment(ctx, held, "") == nil {
		}
	})
	old.t.Cleanup(writing.Wait)
	testbed.Eventually(old.t, "a first write", func() bool { return old.count(held.GetName()) > 0 })
	testbed.Eventually(old.t, "a transaction to be left open", func() bool {
		old.Freeze()
		// A commit that was on its way has to arrive, which the next look then shows.
		const settling = 200 * time.Millisecond
		time.Sleep(settling)
		cursor, err := old.own.Client().Database("admin").Aggregate(ctx, bson.A{
			bson.M{"$currentOp": bson.M{"idleSessions": true, "allUsers": true}},
			bson.M{"$match": bson.M{"appName": "leased/" + old.own.Name(), "transaction.timeInactiveMicros": bson.M{"$gt": settling.Microseconds() / 2}}},
		})
		must(old.t, err)
		if cursor.Next(ctx) {
			return true
		}
		old.Thaw()
		return false
	})
	return func() {
		cancel()
		writing.Wait()
	}
}

// dump is every document of the service and of its users.
func (s *site) dump() (documents []string) {
	ctx := s.t.Context()
	for _, database := range []*mongo.Database{s.own, s.data} {
		names, err := database.ListCollectionNames(ctx, bson.M{})
		must(s.t, err)
		for _, name := range names {
			cursor, err := database.Collection(name).Find(ctx, bson.M{})
			must(s.t, err)
			for cursor.Next(ctx) {
				documents = append(documents, fmt.Sprint(name, " ", cursor.Current))
			}
			must(s.t, cursor.Err())
		}
	}
	return documents
}
