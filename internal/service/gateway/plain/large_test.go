package plain_test

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// severalParts is more documents than two steps take.
const severalParts = 2300

func updateMany(filter, update, options string) string {
	return `{"update": "@", "updates": [{"q": ` + filter + `, "u": ` + update + `, "multi": true` + options + `}]}`
}

// changes runs a command on both sides, and expects it to match so many documents.
func (w *twins) changes(want int, text string) {
	w.t.Helper()
	if reply := w.same(text); reply.Lookup("n").AsInt64() != int64(want) {
		w.t.Fatalf("%.200s gave %.200s, want n: %d", text, reply, want)
	}
}

func checkManyInParts(t *testing.T, w *twins) {
	documents := make([]bson.M, severalParts)
	for i := range documents {
		// Pairs of ids differ only in case, and the pairs are far apart in any order.
		half := i % (severalParts / 2)
		ids := []any{i, fmt.Sprint("a.", half), bson.D{{Key: "part", Value: fmt.Sprint("a", half)}}}
		if i != half {
			ids = []any{float64(i) + 0.5, fmt.Sprint("A.", half), bson.D{{Key: "part", Value: fmt.Sprint("A", half)}}}
		}
		documents[i] = bson.M{"_id": ids[half%len(ids)], "n": i, "list": bson.A{1, 2}, "words": "some text"}
	}
	w.fill(documents)
	w.directly(`{"createIndexes": "@", "indexes": [{"key": {"n": 1}, "name": "n"}, {"key": {"words": "text"}, "name": "words"}]}`)
	w.changes(severalParts, updateMany(`{"n": {"$gte": 0}}`, `{"$inc": {"n": 5000}}`, `, "hint": "n"`))
	w.changes(severalParts, updateMany(`{}`, `{"$inc": {"n": 1}}`, `, "collation": {"locale": "en", "strength": 2}`))
	w.changes(severalParts, updateMany(`{"list": 2}`, `{"$inc": {"list.$": 1}}`, `, "upsert": true`))
	w.changes(severalParts, updateMany(`{"$text": {"$search": "text"}}`, `{"$inc": {"n": 1}}`, ""))
	w.changes(0, updateMany(`{}`, `{"$bad": {"n": 1}}`, ""))
	w.changes(2002, `{"delete": "@", "deletes": [{"q": {"$expr": {"$lt": ["$n", "$$end"]}}, "limit": 0}], "let": {"end": 7004}}`)
}

func TestManyDocumentsAreChangedOnceEach(t *testing.T) {
	t.Parallel()
	checkManyInParts(t, newTwins(t, gatewaytest.Start(t)))
}

func TestPartsFollowTheOrderOfTheHint(t *testing.T) {
	t.Parallel()
	w := newTwins(t, gatewaytest.Start(t), `{"createIndexes": "@", "indexes": [{"key": {"n": -1}, "name": "down", "unique": true}]}`)
	documents := numbered(1200)
	for i := range documents {
		documents[i]["n"] = i
	}
	w.fill(documents)
	w.changes(len(documents), updateMany(`{}`, `{"$inc": {"n": 1}}`, `, "hint": "down"`))
}

func TestAnUnorderedInsertReportsEveryDuplicateWithoutTryingEach(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	w := newTwins(t, instance, `{"createIndexes": "@", "indexes": [{"key": {"a.b": 1, "c": 1}, "name": "pair", "unique": true}]}`)
	var existing []bson.M
	var inserted []string
	for i := range severalParts {
		// A quarter repeat a stored _id, a quarter a stored pair, and a quarter the document before.
		id, pair := i, i
		switch i % 4 {
		case 0:
			existing = append(existing, bson.M{"_id": int64(i), "c": -i})
		case 1:
			existing = append(existing, bson.M{"_id": -i, "a": bson.M{"b": i}, "c": "x"})
		case 3:
			id--
		}
		inserted = append(inserted, fmt.Sprintf(`{"_id": %d, "a": {"b": %d}, "c": "x"}`, id, pair))
	}
	w.fill(existing)
	w.changes(severalParts/4, `{"insert": "@", "ordered": false, "documents": [`+strings.Join(inserted, ",")+`]}`)
	// Only the first duplicate was found by trying.
	receipts := instance.Direct().Client().Database(instance.Config.Database).Collection("receipts")
	wantCount(t, receipts, bson.M{"rejection.reason": "WRITE_REJECTED"}, 1)
}

func checkMerges(t *testing.T, w *twins) {
	merge := func(documents, options string) string {
		return `{"aggregate": 1, "cursor": {}, "pipeline": [{"$documents": ` + documents + `}, {"$merge": {"into": "@"` + options + `}}]}`
	}
	w.fill(numbered(3))
	fresh := 10
	for _, matched := range []string{"merge", "replace", "keepExisting", "fail", "other"} {
		for _, unmatched := range []string{"insert", "discard", "fail"} {
			options := `, "whenMatched": "` + matched + `", "whenNotMatched": "` + unmatched + `"`
			fresh++
			w.same(merge(fmt.Sprintf(`[{"_id": 1, "field%d": {"x": 1}}]`, fresh), options))
			w.same(merge(fmt.Sprintf(`[{"_id": %d, "n": 3}]`, fresh), options))
		}
	}
	w.same(merge(`[{"_id": 1}]`, `, "on": "n"`))
	w.same(merge(`[{"_id": null}]`, ""))
	w.same(merge(`[{"_id": [1]}]`, ""))
}

func TestAMergeIntoItsSourceDoesNotReadItsOwnOutput(t *testing.T) {
	t.Parallel()
	// The cursor goes on after the first batch has been written.
	const count = 4100
	w := newTwins(t, gatewaytest.Start(t))
	w.fill(numbered(count))
	w.same(`{"aggregate": "@", "cursor": {}, "pipeline": [{"$set": {"_id": {"$add": ["$_id", 5000]}}}, {"$merge": {"into": "@", "whenMatched": "fail"}}]}`)
	wantCount(t, w.sides[1].stored, bson.M{}, 2*count)
}

func TestMergeGivesMongoDBsAnswers(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	checkMerges(t, newTwins(t, instance))

	w := newTwins(t, instance, uniqueKey, `{"insert": "@", "documents": [{"_id": 1, "k": 1}]}`)
	for _, documents := range []string{`[{"k": 1, "n": 1}, {"_id": 2, "k": 2}]`, `[{"_id": 3, "k": 1}]`, `[{"_id": 4}]`} {
		w.same(`{"aggregate": 1, "cursor": {}, "pipeline": [{"$documents": ` + documents + `}, {"$merge": {"into": {"db": "DATABASE", "coll": "@"}, "on": ["k"]}}]}`)
	}
	wantCount(t, w.sides[1].stored, bson.M{}, 2)
}

func TestCollectionsThatCannotBeFencedAreRefused(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	for _, options := range []string{`"capped": true, "size": 4096`, `"timeseries": {"timeField": "at"}`} {
		s := newTwins(t, instance, `{"create": "@", `+options+`}`).sides[1]
		reply := send(t.Context(), t, s.collection, `{"insert": "@", "documents": [{"at": {"$date": "2020-01-01T00:00:00Z"}}]}`)
		if failure := protocol.Failure(reply); failure == nil || failure.Code != protocol.CommandNotSupported {
			t.Errorf("%s: %s", options, reply)
		}
		wantCount(t, s.stored, bson.M{}, 0)
	}
}
