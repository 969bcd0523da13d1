//go:build integration

package plain_test

import (
	"os"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/server"
)

func TestPlainWritesOnMongoDB7(t *testing.T) {
	t.Parallel()
	mongod, err := localmongo.Install(t.Context(), "7.0.34", os.Stderr)
	must(t, err)
	set := testbed.StartSet(t, localmongo.Options{Mongod: mongod})
	instance := gatewaytest.Start(t, func(config *server.Config, _ string) { config.MongoURI = set.URI() })
	t.Run("random", func(t *testing.T) { compareRandomly(t, instance, generator{}, uniqueKey, validated, caseless, missing) })
	t.Run("many", func(t *testing.T) { checkManyInParts(t, newTwins(t, instance)) })
	t.Run("races", func(t *testing.T) { checkRaces(t, instance) })
}

func TestPlainWritesAcrossShards(t *testing.T) {
	t.Parallel()
	const byID = `{"shardCollection": "DATABASE.@", "key": {"_id": "hashed"}}`
	uri := testbed.StartSharded(t)
	admin := gatewaytest.Connect(t, uri).Database("admin")
	// The fence is on one shard, unsharded data on the other, and sharded data on both.
	instance := gatewaytest.Start(t, func(config *server.Config, data string) {
		config.MongoURI = uri
		for database, shard := range map[string]string{config.Database: "left", data: "right"} {
			must(t, admin.RunCommand(t.Context(), bson.D{{Key: "enableSharding", Value: database}, {Key: "primaryShard", Value: shard}}).Err())
		}
	})
	t.Run("random", func(t *testing.T) {
		compareRandomly(t, instance, generator{sharded: true, bulkWrite: true}, byID, uniqueKey, byID, missing)
	})
	t.Run("races", func(t *testing.T) { checkRaces(t, instance) })
	t.Run("merge", func(t *testing.T) { checkMerges(t, newTwins(t, instance, byID)) })

	t.Run("ids that repeat across shards", func(t *testing.T) {
		w := newTwins(t, instance, `{"shardCollection": "DATABASE.@", "key": {"region": "hashed"}}`)
		// These two regions hash to different shards.
		const count, one, other = 1200, 1, 3
		for _, region := range []int{one, other} {
			documents := numbered(count)
			for _, document := range documents {
				document["region"] = region
			}
			w.fill(documents)
		}
		w.changes(2*count, updateMany(`{}`, `{"$inc": {"n": 1}}`, ""))
		inserts := []string{`{"_id": 0, "region": 1}`, `{"_id": -1, "region": 1}`, `{"_id": -1, "region": 3}`}
		w.changes(2, `{"insert": "@", "ordered": false, "documents": [`+strings.Join(inserts, ",")+`]}`)

		for _, text := range []string{
			`{"insert": "@", "documents": [{"_id": "moving", "region": 1}]}`,
			`{"update": "@", "updates": [{"q": {"_id": "moving", "region": 1}, "u": {"$set": {"region": 3}}}]}`,
		} {
			w.compare(text, w.run(text, true))
		}
		wantCount(t, w.sides[1].stored, bson.M{"_id": "moving", "region": other}, 1)
	})
}
