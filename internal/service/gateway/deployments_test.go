//go:build integration

package gateway_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/server"
)

func administer(t *testing.T, client *mongo.Client, text string) {
	t.Helper()
	must(t, client.Database("admin").RunCommand(t.Context(), parse(t, text)).Err())
}

func TestTransactionsAreFencedAcrossShards(t *testing.T) {
	uri := testbed.StartSharded(t)
	client := gatewaytest.Connect(t, uri)
	// The fence is on one shard, unsharded data on the other, and sharded data on both.
	instance := gatewaytest.Start(t, func(config *server.Config, data string) {
		config.MongoURI = uri
		administer(t, client, `{"enableSharding": "`+config.Database+`", "primaryShard": "left"}`)
		administer(t, client, `{"enableSharding": "`+data+`", "primaryShard": "right"}`)
		administer(t, client, `{"shardCollection": "`+data+`.bills", "key": {"_id": "hashed"}}`)
	})
	t.Run("commits", func(t *testing.T) { checkTransactions(t, instance) })
	t.Run("frozen leader", func(t *testing.T) { checkFrozenLeader(t, instance) })
	t.Run("missing fence", func(t *testing.T) { checkMissingFence(t, instance) })
	t.Run("joint end", func(t *testing.T) { checkJointEnd(t, instance) })
	t.Run("missing joint fence", func(t *testing.T) { checkMissingJointFence(t, instance) })
	t.Run("bad start", func(t *testing.T) { checkBadStart(t, instance) })
	t.Run("failed lock", func(t *testing.T) { checkFailedLock(t, instance) })
	t.Run("new collection", func(t *testing.T) {
		fenced := instance.Fenced(instance.Acquire("creator"))
		ctx, session := begin(t, fenced.Client())
		must(t, errorOf(fenced.Collection("fresh").InsertOne(ctx, bson.M{})))
		must(t, session.CommitTransaction(ctx))
	})
}

// checkFailedLock has the fence's lock time out on mongos before that has chosen a shard.
// No shard has then aborted anything, and mongos takes the transaction's next statement.
func checkFailedLock(t *testing.T, instance *gatewaytest.Instance) {
	held := instance.Acquire("unlocked")
	through, session := logIn(t, instance, held), newScript(t)
	session.want(succeeds, through, instance.Data, 1, `{"insert": "unlocked", "documents": [{}], "startTransaction": true}`)
	session.want(succeeds, through, "admin", 1, commit)

	var routers []*mongo.Client
	for _, host := range options.Client().ApplyURI(instance.Config.MongoURI).Hosts {
		router := gatewaytest.Connect(t, "mongodb://"+host)
		administer(t, router, `{"configureFailPoint": "blockDatabaseCacheLookup", "mode": "alwaysOn"}`)
		administer(t, router, `{"flushRouterConfig": "`+instance.Config.Database+`"}`)
		routers = append(routers, router)
	}
	first := session.statement(2, `{"insert": "unlocked", "documents": [{}], "startTransaction": true, "maxTimeMS": 1}`)
	must(t, errorOf(through.Write(protocol.NewCommand(instance.Data, first).Message())))
	// The answer waits for a Check, which the fail point holds up too.
	time.Sleep(500 * time.Millisecond)
	for _, router := range routers {
		administer(t, router, `{"configureFailPoint": "blockDatabaseCacheLookup", "mode": "off"}`)
	}
	must(t, errorOf(through.receive()))

	// A program that ignores the error, and goes on.
	session.send(through, instance.Data, 2, `{"insert": "unlocked", "documents": [{"late": true}]}`)
	instance.Release(held)
	session.send(through, "admin", 2, commit)
	if count(t, instance.Direct().Collection("unlocked"), bson.M{"late": true}) != 0 {
		t.Error("a transaction committed after its tenure")
	}
}

func TestSecondariesAndElections(t *testing.T) {
	set := testbed.StartSet(t, localmongo.Options{Members: 3, Args: []string{"--setParameter=enableTestCommands=1"}})
	instance := gatewaytest.Start(t, func(config *server.Config, _ string) { config.MongoURI = set.URI() })
	direct := instance.Direct()
	fill(t, direct.Collection("rows"), 1)

	t.Run("a lagging secondary waits for earlier tenures", func(t *testing.T) {
		hello, err := direct.RunCommand(t.Context(), bson.M{"hello": 1}, options.RunCmd().SetReadPreference(readpref.Secondary())).Raw()
		must(t, err)
		lagging := gatewaytest.Connect(t, "mongodb://"+hello.Lookup("me").StringValue()+"/?directConnection=true")
		administer(t, lagging, `{"configureFailPoint": "rsSyncApplyStop", "mode": "alwaysOn"}`)
		defer administer(t, lagging, `{"configureFailPoint": "rsSyncApplyStop", "mode": "off"}`)
		must(t, increment(t.Context(), direct.Collection("rows"), 0))

		through := logIn(t, instance, instance.Acquire("reader"))
		const read = `{"count": "rows", "query": {"n": 1}, "maxTimeMS": 200, "$readPreference": {"mode": "secondary"}}`
		// Each read goes to either secondary. The one has the write, and the other must not answer without it.
		var answered, waited bool
		testbed.Eventually(t, "both secondaries to be asked", func() bool {
			reply := through.run(instance.Data, parse(t, read))
			if found, ok := reply.Lookup("n").AsInt64OK(); ok && found != 1 {
				t.Fatal("a secondary answered without the earlier write")
			} else if ok {
				answered = true
			} else if reply.Lookup("codeName").StringValue() == "MaxTimeMSExpired" {
				waited = true
			} else {
				t.Fatal(reply)
			}
			return answered && waited
		})
	})

	t.Run("a driver with no retry sees no election", func(t *testing.T) {
		through, session := logIn(t, instance, instance.Acquire("patient")), newScript(t)
		session.want(succeeds, through, instance.Data, 1, firstInsert)
		session.want(succeeds, through, "admin", 1, commit)
		administer(t, direct.Client(), `{"replSetStepDown": 60, "secondaryCatchUpPeriodSecs": 30}`)
		through.want(succeeds, instance.Data, `{"find": "rows"}`)
		session.want(succeeds, through, "admin", 1, commit)
	})
}
