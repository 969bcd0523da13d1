package model

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/store"
)

// The model runs only the statements that these functions make. They mean the same to MongoDB.

// DataDatabase holds the callers' collections.
const DataDatabase = "simulated_data"

// AnyLength lets Push create its document, and match a list of any length.
const AnyLength = -1

const crawlFormat = "sleep(%d) || true"

// Insert makes a document, and is rejected if there is one with that id.
func Insert(collection, id string) store.Statement {
	return store.Statement{Database: DataDatabase, Collection: collection, Kind: store.Insert, Document: bson.Raw(byID(id).Build())}
}

// Push adds an item to a document's list, if the list has the given length.
func Push(collection, id, item string, length int) store.Statement {
	filter := byID(id)
	if length != AnyLength {
		filter.StartDocument("list").AppendInt32("$size", int32(length)).FinishDocument()
	}
	update := bsoncore.NewDocumentBuilder().StartDocument("$push").AppendString("list", item).FinishDocument()
	return store.Statement{
		Database: DataDatabase, Collection: collection, Kind: store.Update, Upsert: length == AnyLength,
		Filter: bson.Raw(filter.Build()), Document: bson.Raw(update.Build()),
	}
}

// Crawl takes a long time over a document, and changes nothing. MongoDB needs the document to exist.
func Crawl(collection, id string, duration time.Duration) store.Statement {
	filter := byID(id).AppendString("$where", fmt.Sprintf(crawlFormat, duration.Milliseconds()))
	update := bsoncore.NewDocumentBuilder().StartDocument("$unset").AppendString("absent", "").FinishDocument()
	return store.Statement{
		Database: DataDatabase, Collection: collection, Kind: store.Update, Filter: bson.Raw(filter.Build()), Document: bson.Raw(update.Build()),
	}
}

func byID(id string) *bsoncore.DocumentBuilder {
	return bsoncore.NewDocumentBuilder().AppendString("_id", id)
}

// Apply implements store.Transaction.
func (t *transaction) Apply(writes []store.Write, fencePart int) ([][]store.Result, error) {
	results := make([][]store.Result, len(writes))
	if t.send() != nil {
		return results, t.err
	}
	fenced := t.lockFences(writes, fencePart)
	for i, write := range writes {
		for j := 0; j < len(write.Statements) && t.err == nil; j++ {
			result := t.run(&write.Statements[j])
			if t.err == nil {
				results[i] = append(results[i], result)
			} else if failed, _ := errors.AsType[*store.Error](t.err); failed.Failure == store.Rejected {
				failed.Code = store.CodeDuplicateKey
				failed.Culprit = &store.Culprit{Write: i, Statement: j}
			}
		}
	}
	for _, write := range writes {
		if write.Job != nil {
			t.putJob(write.Name, *write.Job)
		}
	}
	if fenced {
		t.err = failure(store.Fenced, "a fence has been closed")
	}
	return results, t.err
}

// lockFences reports whether one is missing. The statements run even so, as they do in MongoDB.
func (t *transaction) lockFences(writes []store.Write, part int) (missing bool) {
	t.under = store.CommonLeases(writes)
	for _, write := range writes {
		for tenure := range write.Tenures() {
			if fence := fenceKey(tenure.Name, tenure.Generation, part); t.get(fence) != nil {
				t.put(fence, true)
			} else {
				missing = true
			}
		}
	}
	return missing && t.err == nil
}

func (t *transaction) run(statement *store.Statement) store.Result {
	if statement.Kind == store.Insert {
		id := statement.Document.Lookup("_id").StringValue()
		t.insert(key{collection: statement.Collection, name: id}, []string{}, store.Rejected)
		return store.Result{Count: 1}
	}
	if script, crawls := statement.Filter.Lookup("$where").StringValueOK(); crawls {
		var milliseconds int
		if _, err := fmt.Sscanf(script, crawlFormat, &milliseconds); err != nil {
			panic(err)
		}
		t.crawl(time.Duration(milliseconds) * time.Millisecond)
		return store.Result{Count: 1}
	}

	id := statement.Filter.Lookup("_id")
	document := key{collection: statement.Collection, name: id.StringValue()}
	list, exists := t.get(document).([]string)
	if !statement.Upsert && (!exists || int(statement.Filter.Lookup("list", "$size").Int32()) != len(list)) {
		return store.Result{}
	}
	t.put(document, append(slices.Clip(list), statement.Document.Lookup("$push", "list").StringValue()))
	if !exists {
		return store.Result{Count: 1, UpsertedID: id}
	}
	return store.Result{Count: 1, Modified: 1}
}

// crawl keeps the transaction busy, and its records locked, until it is done, killed or out of time.
func (t *transaction) crawl(duration time.Duration) {
	allowed := min(duration, t.timeLeft())
	t.busyUntil = t.database.clock.Now() + allowed
	if allowed < duration {
		t.database.clock.After(allowed, t.abort)
	}
	t.store.process.Wait(&t.killed, allowed)
	switch {
	case t.over && t.database.clock.Now() < t.busyUntil:
		t.fail(store.Conflict, "the transaction was killed")
	case allowed < duration:
		t.fail(store.Timeout, "the time limit has passed")
	case t.over:
		t.fail(store.Conflict, "no such transaction")
	}
}

// ReadReceipts implements store.Transaction.
func (t *transaction) ReadReceipts(requests []store.RequestKey) (map[store.RequestKey]*store.Receipt, error) {
	if len(requests) == 0 || t.send() != nil {
		return nil, t.err
	}
	found := map[store.RequestKey]*store.Receipt{}
	for _, request := range requests {
		if receipt, exists := t.get(receiptKey(request.Name, request.RequestID)).(*store.Receipt); exists {
			found[request] = receipt
		}
	}
	return found, nil
}

// PutReceipts implements store.Transaction.
func (t *transaction) PutReceipts(added []store.Receipt) error {
	if len(added) == 0 || t.send() != nil {
		return t.err
	}
	for _, receipt := range added {
		t.putReceipt(receipt)
	}
	return t.err
}

func (t *transaction) putReceipt(receipt store.Receipt) {
	k := receiptKey(receipt.Name, receipt.RequestID)
	if receipt.RequestID == "" {
		k.number = t.database.random.Int64()
	}
	t.insert(k, &receipt, store.Replay)
}
