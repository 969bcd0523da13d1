package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
)

// commands sends each command that no other check does. Privileges do not show whether
// one works: a hosted MongoDB may refuse it to everyone.
func (e *examination) commands(ctx context.Context) Finding {
	// No collection has this name, so the trials meet no data and block nobody.
	scratch := "doctor_" + rand.Text()
	var failed []string
	note := func(name string, err error) {
		if err != nil {
			failed = append(failed, fmt.Sprintf("%s failed: %s", name, brief(err)))
		}
	}
	for _, read := range reads(scratch) {
		note(read[0].Key, e.database.RunCommand(ctx, read).Err())
	}
	unplaced := e.unplaced(ctx)
	if !unplaced {
		for _, write := range e.writes(scratch) {
			note(write[0].Key, e.rehearse(ctx, write))
		}
	}
	switch {
	case len(failed) > 0:
		return failure(strings.Join(failed, "; "),
			"the service needs each of them; grant the role in docs/security.md, or use a deployment that allows them")
	case unplaced:
		return notTried("a write")
	}
	return ok("each read and write that the service sends works")
}

// unplaced reports whether the database may have no primary shard yet. mongos would
// choose one at the first listIndexes or write, even an aborted one.
func (e *examination) unplaced(ctx context.Context) bool {
	if !e.info.Sharded {
		return false
	}
	names, err := e.database.ListCollectionNames(ctx, bson.D{})
	return err != nil || len(names) == 0
}

func notTried(what string) Finding {
	return warning("unknown: trying "+what+" through mongos would create the database", "run doctor again after the service's first start")
}

func reads(collection string) []bson.D {
	return []bson.D{
		{{Key: "listCollections", Value: 1}, {Key: "nameOnly", Value: true}},
		{{Key: "find", Value: collection}, {Key: "readConcern", Value: bson.M{"level": "snapshot"}}},
		{{Key: "distinct", Value: collection}, {Key: "key", Value: "uptime"}},
	}
}

func (e *examination) writes(collection string) []bson.D {
	document := bson.M{"_id": "trial"}
	change := bson.M{"$set": bson.M{"tried": true}}
	index := bson.M{"name": "expiry", "key": bson.M{"expires_at": 1}, "expireAfterSeconds": 0}
	writes := []bson.D{
		{{Key: "create", Value: collection}},
		{{Key: "createIndexes", Value: collection}, {Key: "indexes", Value: bson.A{index}}},
		{{Key: "insert", Value: collection}, {Key: "documents", Value: bson.A{document}}},
		{{Key: "update", Value: collection}, {Key: "updates", Value: bson.A{bson.M{"q": document, "u": change}}}},
		{{Key: "delete", Value: collection}, {Key: "deletes", Value: bson.A{bson.M{"q": document, "limit": 1}}}},
		{{Key: "findAndModify", Value: collection}, {Key: "query", Value: document}, {Key: "update", Value: change}},
	}
	if !e.info.BulkWrite {
		return writes
	}
	return append(writes, bson.D{
		{Key: "bulkWrite", Value: 1},
		{Key: "ops", Value: bson.A{bson.D{{Key: "insert", Value: 0}, {Key: "document", Value: document}}}},
		{Key: "nsInfo", Value: bson.A{bson.M{"ns": e.database.Name() + "." + collection}}},
	})
}

// rehearse runs a write in a transaction that is never committed.
func (e *examination) rehearse(ctx context.Context, write bson.D) error {
	database := e.database
	if write[0].Key == "bulkWrite" {
		database = e.client.Database("admin")
	}
	return e.client.UseSession(ctx, func(ctx context.Context) error {
		// A transaction may create a collection or an index only with this read concern.
		if err := mongo.SessionFromContext(ctx).StartTransaction(options.Transaction().SetReadConcern(readconcern.Local())); err != nil {
			return err
		}
		reply, err := database.RunCommand(ctx, write).Raw()
		if err != nil {
			return err
		}
		// bulkWrite succeeds even when its operation is refused.
		if refusal, refused := reply.Lookup("cursor", "firstBatch", "0", "errmsg").StringValueOK(); refused {
			return errors.New(refusal)
		}
		// The driver's own AbortTransaction hides a refusal.
		if err := e.ask(ctx, "abortTransaction", 1).Err(); err != nil {
			return fmt.Errorf("its abortTransaction: %w", err)
		}
		return nil
	})
}
