package plain_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the differential test")
	seeds     = flag.Uint64("seeds", 4, "how many seeds the differential test runs on each deployment")
)

const commandsPerSeed = 50

// The ways in which a pair of collections begins.
const (
	uniqueKey = `{"createIndexes": "@", "indexes": [{"key": {"k": 1}, "name": "k", "unique": true}]}`
	validated = `{"create": "@", "validator": {"n": {"$gte": 0}}}`
	caseless  = `{"create": "@", "collation": {"locale": "en", "strength": 2}}`
	missing   = `{"ping": 1}`
)

// twins are two collections that get the same commands, one directly and one through the gateway.
type twins struct {
	t     *testing.T
	sides [2]side
	// ignored are the fields of a reply that may differ.
	ignored []string
}

type side struct {
	// collection is reached by the side's own way, and stored always directly.
	collection, stored *mongo.Collection
	session            *mongo.Session
	txnNumber          int64
}

var collections atomic.Int64

func newTwins(t *testing.T, instance *gatewaytest.Instance, setUp ...string) *twins {
	t.Helper()
	direct, number := instance.Direct(), collections.Add(1)
	w := &twins{t: t, ignored: []string{"$clusterTime", "operationTime", "opTime", "electionId", "retriedStmtIds", "errmsg", "codeName", "ns"}}
	if slices.Contains(setUp, caseless) {
		// MongoDB gives a collation's sort key, where a foreseen duplicate has the string.
		w.ignored = append(w.ignored, "keyValue", "collation", "hexEncoded")
	}
	for i, database := range []*mongo.Database{direct, instance.Fenced(instance.Acquire(fmt.Sprint("twins-", number)))} {
		name := fmt.Sprintf("rows_%d_%d", number, i)
		session, err := database.Client().StartSession()
		must(t, err)
		t.Cleanup(func() { session.EndSession(context.Background()) })
		w.sides[i] = side{collection: database.Collection(name), stored: direct.Collection(name), session: session}
	}
	w.directly(setUp...)
	return w
}

// directly runs commands on both collections without the gateway.
func (w *twins) directly(commands ...string) {
	w.t.Helper()
	for _, text := range commands {
		for _, s := range w.sides {
			reply := send(w.t.Context(), w.t, s.stored, text)
			if protocol.Failure(reply) != nil || !reply.Lookup("writeErrors").IsZero() {
				w.t.Fatalf("%s: %s", text, reply)
			}
		}
	}
}

func (w *twins) fill(documents []bson.M) {
	w.t.Helper()
	// A map is encoded in a new order each time.
	encoded := make([]bson.Raw, len(documents))
	for i, document := range documents {
		encoded[i] = marshal(w.t, document)
	}
	for _, s := range w.sides {
		must(w.t, errorOf(s.stored.InsertMany(w.t.Context(), encoded)))
	}
}

// commandOn reads a command in Extended JSON, and puts a collection's names for @ and DATABASE.
func commandOn(t *testing.T, collection *mongo.Collection, text string) (command bson.Raw) {
	t.Helper()
	names := strings.NewReplacer("@", collection.Name(), "DATABASE", collection.Database().Name())
	must(t, bson.UnmarshalExtJSON([]byte(names.Replace(text)), false, &command))
	return command
}

// send returns the reply to a command on a collection, also if that is an error.
func send(ctx context.Context, t *testing.T, collection *mongo.Collection, text string, changes ...protocol.Change) bson.Raw {
	t.Helper()
	database := collection.Database()
	command := commandOn(t, collection, text)
	if slices.Contains([]string{"bulkWrite", "shardCollection"}, command.Index(0).Key()) {
		database = database.Client().Database("admin")
	}
	reply, err := database.RunCommand(ctx, protocol.Rewrite(command, changes...)).Raw()
	if failed, ok := errors.AsType[mongo.CommandError](err); ok && failed.Raw != nil {
		return failed.Raw
	}
	if failed, ok := errors.AsType[mongo.WriteException](err); ok {
		return failed.Raw
	}
	must(t, err)
	return reply
}

// run returns the essence of the direct reply and of the gateway's.
func (w *twins) run(text string, retryable bool) (replies [2]bson.D) {
	w.t.Helper()
	for i := range w.sides {
		s := &w.sides[i]
		var changes []protocol.Change
		if retryable {
			s.txnNumber++
			changes = append(changes, protocol.Set("txnNumber", s.txnNumber))
		}
		must(w.t, bson.Unmarshal(send(mongo.NewSessionContext(w.t.Context(), s.session), w.t, s.collection, text, changes...), &replies[i]))
		replies[i] = w.essence(replies[i]).(bson.D)
	}
	return replies
}

// essence leaves out of a reply the ignored fields, and the order of the others.
func (w *twins) essence(value any) any {
	switch value := value.(type) {
	case bson.A:
		for i := range value {
			value[i] = w.essence(value[i])
		}
	case bson.D:
		kept := slices.DeleteFunc(value, func(field bson.E) bool {
			return slices.Contains(w.ignored, field.Key)
		})
		for i, field := range kept {
			if field.Key != "value" {
				kept[i].Value = w.essence(field.Value)
			}
			// mongos lists these as its shards answer.
			if upserted, ok := field.Value.(bson.A); ok && field.Key == "upserted" {
				slices.SortFunc(upserted, func(a, b any) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
		}
		slices.SortFunc(kept, func(a, b bson.E) int { return cmp.Compare(a.Key, b.Key) })
		return kept
	}
	return value
}

// same runs a command on both sides, compares what they answer and store, and returns the answer.
func (w *twins) same(text string) bson.Raw {
	w.t.Helper()
	replies := w.run(text, false)
	w.compare(text, replies)
	return marshal(w.t, replies[0])
}

func (w *twins) compare(text string, replies [2]bson.D) {
	w.t.Helper()
	if !reflect.DeepEqual(replies[0], replies[1]) {
		w.t.Fatalf("%.2000s\ndirectly: %.2000s\n gateway: %.2000s", text, replies[0], replies[1])
	}
	direct, fenced := w.contents(0), w.contents(1)
	if slices.Equal(direct, fenced) {
		return
	}
	for i := range min(len(direct), len(fenced)) {
		if direct[i] != fenced[i] {
			w.t.Fatalf("%.2000s\nstored directly: %s\n by the gateway: %s", text, bson.Raw(direct[i]), bson.Raw(fenced[i]))
		}
	}
	w.t.Fatalf("%.2000s\nleft %d documents directly, and %d through the gateway", text, len(direct), len(fenced))
}

func (w *twins) contents(side int) (documents []string) {
	w.t.Helper()
	cursor, err := w.sides[side].stored.Find(w.t.Context(), bson.M{})
	must(w.t, err)
	for cursor.Next(w.t.Context()) {
		documents = append(documents, string(cursor.Current))
	}
	must(w.t, cursor.Err())
	slices.Sort(documents)
	return documents
}

func marshal(t *testing.T, value any) bson.Raw {
	t.Helper()
	encoded, err := bson.Marshal(value)
	must(t, err)
	return encoded
}

// failedMany returns the index and code of the first error of a statement for many documents, or nothing.
func failedMany(reply bson.Raw, many []bool) string {
	failures, _ := protocol.Documents(reply.Lookup("writeErrors"))
	results, _ := protocol.Documents(reply.Lookup("cursor", "firstBatch"))
	for _, result := range append(failures, results...) {
		index, named := result.Lookup("index").AsInt64OK()
		if !named {
			index = result.Lookup("idx").AsInt64()
		}
		if code := result.Lookup("code"); !code.IsZero() && many[index] {
			return fmt.Sprint(index, code)
		}
	}
	return ""
}

// compareRandomly gives each seed a pair of collections, which begin in one of the ways.
func compareRandomly(t *testing.T, instance *gatewaytest.Instance, g generator, setUps ...string) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g := g
			g.Rand = rand.New(rand.NewPCG(seed, 0))
			w := newTwins(t, instance, setUps[seed%uint64(len(setUps))])
			for range commandsPerSeed {
				command := g.command()
				replies := w.run(command.text, g.IntN(2) == 0 && !slices.Contains(command.many, true))
				failed := failedMany(marshal(t, replies[0]), command.many)
				if failed == "" || failed != failedMany(marshal(t, replies[1]), command.many) {
					w.compare(command.text, replies)
					continue
				}
				// Which documents it changed before its error is one of the documented exceptions.
				w.directly(`{"delete": "@", "deletes": [{"q": {}, "limit": 0}]}`)
			}
		})
	}
}

func TestRandomCommandsGiveMongoDBsAnswers(t *testing.T) {
	t.Parallel()
	compareRandomly(t, gatewaytest.Start(t), generator{bulkWrite: true}, uniqueKey, validated, caseless, missing)
}

func TestMalformedCommandsFailAsOnMongoDB(t *testing.T) {
	t.Parallel()
	w := newTwins(t, gatewaytest.Start(t))
	w.fill(numbered(2))
	const sound = `{"q": {}, "u": {"$inc": {"n": 1}}}`
	for _, text := range []string{
		`{"insert": "@", "documents": []}`,
		`{"insert": "@", "documents": [{"_id": 9}], "ordered": "yes"}`,
		`{"insert": "@", "documents": [{"_id": 9}], "maxTimeMS": -1}`,
		`{"update": "@", "updates": [` + sound + `, {"q": 1, "u": {}}]}`,
		`{"update": "@", "updates": [` + sound + `, {"q": {}}]}`,
		`{"update": "@", "updates": [` + sound + `, {"q": {}, "u": 1}]}`,
		`{"update": "@", "updates": [` + sound + `, {"q": {}, "u": {}, "hint": 1}]}`,
		`{"update": "@", "updates": [` + sound + `, {"q": {}, "u": {}, "upsert": "yes"}]}`,
		`{"update": "@", "updates": [` + sound + `, {"q": {}, "u": {}, "arrayFilters": [1]}]}`,
		`{"update": "@", "updates": [` + sound + `], "let": 1}`,
		`{"delete": "@", "deletes": [{"q": {}, "limit": 1}, {"q": {}, "limit": 2}]}`,
		`{"delete": "@", "deletes": [{"q": {}}]}`,
		`{"findAndModify": "@"}`,
		`{"findAndModify": "@", "query": 1, "remove": true}`,
		`{"bulkWrite": 1, "nsInfo": [{"ns": "DATABASE.@"}], "ops": [{"insert": 1, "document": {}}]}`,
	} {
		replies := w.run(text, false)
		if !reflect.DeepEqual(replies[0], replies[1]) || protocol.Failure(marshal(t, replies[0])) == nil {
			t.Errorf("%s\ndirectly: %s\n gateway: %s", text, replies[0], replies[1])
		}
	}
	wantCount(t, w.sides[1].stored, bson.M{"n": 0}, 2)
	for _, text := range []string{
		`{"update": "@", "updates": [` + sound + `, {"q": {}, "u": {"$inc": {"n": 1}}, "multi": true}, ` + sound + `], "ordered": false}`,
		`{"delete": "@", "deletes": [{"q": {}, "limit": 0}, {"q": {}, "limit": 1}]}`,
	} {
		w.compare(text, w.run(text, true))
	}
}
