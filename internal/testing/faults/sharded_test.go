//go:build faults

package faults

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// quietShard is how long a quiet shard may hold an event back: until just after the next heartbeat.
const quietShard = 1500 * time.Millisecond

// startSharded runs two shards and a config server of one member each, behind one mongos.
func startSharded(t *testing.T) (router *database, shards []*database) {
	t.Helper()
	config := startReplicaSet(t, localmongo.Options{Name: "config", Args: []string{"--configsvr"}})
	address := testbed.FreeAddress(t)
	mongos := exec.Command(filepath.Join(filepath.Dir(mongod(t)), "mongos"),
		"--configdb", "config/"+config.servers[0], "--bind_ip", "127.0.0.1", "--port", port(address)[1:],
		"--nounixsocket", "--logpath", filepath.Join(t.TempDir(), "mongos.log"))
	mongos.Env = localmongo.Environment()
	testbed.StartProcess(t, mongos)
	router = connect(t, "mongodb://"+address+"/")
	router.servers = []string{address}
	for _, name := range []string{"left", "right"} {
		shard := startReplicaSet(t, localmongo.Options{Name: name, Args: []string{"--shardsvr"}})
		router.administer("addShard", name+"/"+shard.servers[0], "name", name)
		shards = append(shards, shard)
	}
	return router, shards
}

func TestTheMainJobRunsThroughMongosIntoShardedCollections(t *testing.T) {
	router, shards := startSharded(t)
	for _, name := range []string{ownDatabase, dataDatabase} {
		router.administer("enableSharding", name, "primaryShard", "left")
	}
	for _, collection := range []string{"ledgers", "rows"} {
		router.administer("shardCollection", dataDatabase+"."+collection, "key", bson.M{"_id": "hashed"})
	}
	r := record(startCluster(router))
	r.record(func(h *history.History) { h.Slack += quietShard })

	// Nothing writes to the second shard yet, and mongos holds events back for a quiet one.
	stream := r.openWatch(1, &leasedv1.WatchRequest{})
	r.next(stream, leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END)
	for round := range 3 {
		r.expect(history.Done, r.acquire(fmt.Sprint("quiet-", round), time.Hour, 0))
		took := r.stopwatch()
		r.next(stream, leasedv1.EventType_EVENT_TYPE_ACQUIRED)
		took("an event beside a quiet shard", quietShard+slack)
	}
	r.checkBundlesBesideAQuietShard()

	leader := r.expect(history.Done, r.acquire("leader", shortTTL, 0))
	stop := r.keepRenewing(leader)
	for range 40 {
		r.expect(history.Done, r.under(leader, history.Write))
	}
	stop()
	start := r.now()
	successor := r.expect(history.Done, on(1, r.acquire("leader", time.Minute, recovery)))
	t.Logf("the takeover at a TTL of %v took %v", shortTTL, successor.Answered-start)
	r.expect(history.Lost, r.under(leader, history.Write))
	r.expect(history.Done, r.under(successor, history.Write))
	for i, shard := range shards {
		var rows []bson.Raw
		if shard.readAll(shard.client.Database(dataDatabase).Collection("rows"), &rows); len(rows) == 0 {
			t.Errorf("no write reached shard %d", i)
		}
	}

	// Only its commit fails when a transaction that spans shards creates a collection.
	router.administer("enableSharding", "elsewhere", "primaryShard", "right")
	_, err := r.instances[0].leases.FencedWrite(t.Context(), &leasedv1.FencedWriteRequest{
		Name: successor.Name, Generation: successor.Generation, RequestId: "create",
		Operations: []*leasedv1.Operation{{Database: "elsewhere", Collection: "missing", Kind: &leasedv1.Operation_Insert{
			Insert: &leasedv1.Insert{Document: document(`{}`)},
		}}},
	})
	if wire.ReasonOf(err) != wire.WriteRejected {
		t.Errorf("an insert into a missing collection on another shard: %v", err)
	}

	if before, after := r.lateCommit("late", r.instances[0]); before != after {
		t.Errorf("the successor read %d writes, and then there were %d", before, after)
	}
	r.checkFrozenLeader("frozen", nil)
	r.randomly(cmp.Or(*duration, sized(10*time.Second, 2*time.Minute)))
}
