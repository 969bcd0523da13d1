// Package fencing guards a transaction of your own with a fence: a document that holds
// a lease's highest generation and is checked in the transaction that writes the data.
//
// Use [Advance] when your transaction runs in a deployment that the service does not
// reach. The service keeps its own fences, and does not look at these.
//
// Advance promises less than FencedWrite and the gateway. It refuses a generation only once a
// higher one has passed the same fence, so a holder whose tenure has ended can
// still write until its successor has. It also believes any generation that it
// is given. A new holder should therefore call Advance, and commit, before it
// relies on anything that it reads.
package fencing

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// ErrStale means that a higher generation has passed the fence.
var ErrStale = errors.New("stale generation")

// Fence is the stored document.
type Fence struct {
	ID         string `bson:"_id"`
	Generation int64  `bson:"generation"`
	// Writes counts the transactions that passed. It exists because MongoDB takes
	// no lock for an update that changes nothing.
	Writes int64 `bson:"writes"`
}

// Guard returns an update that matches the fence only while it stands at exactly
// this generation, and never creates it. Run it in the transaction that writes
// the data, and abort unless it matched: the transaction then conflicts with any
// other that moves or removes the fence.
func Guard(id string, generation int64) (filter, update bson.Raw) {
	// Both documents, less the id, fit in this many bytes.
	const framing = 72
	start, buffer := bsoncore.AppendDocumentStart(make([]byte, 0, framing+len(id)))
	buffer = bsoncore.AppendStringElement(buffer, "_id", id)
	buffer = bsoncore.AppendInt64Element(buffer, "generation", generation)
	buffer = endDocument(buffer, start)
	split := len(buffer)

	start, buffer = bsoncore.AppendDocumentStart(buffer)
	increment, buffer := bsoncore.AppendDocumentElementStart(buffer, "$inc")
	buffer = bsoncore.AppendInt64Element(buffer, "writes", 1)
	buffer = endDocument(endDocument(buffer, increment), start)
	return buffer[:split:split], buffer[split:]
}

func endDocument(buffer []byte, start int32) []byte {
	// The only error is for a start outside the buffer.
	buffer, _ = bsoncore.AppendDocumentEnd(buffer, start)
	return buffer
}

// Advance raises the fence called name to generation, creating it if need be.
// If the fence is already higher it returns [ErrStale], and MongoDB has aborted
// the transaction, so that nothing in it can commit.
//
// ctx must carry a session with a running transaction, such as the context that
// [mongo.Session.WithTransaction] passes to its callback: outside one, the check
// and the write would be two steps with room for a successor between them. Keep
// fences in a collection of their own, with no TTL index.
//
// Give it the handle's name. For a seat that is the seat's own: seats count their
// generations apart, so under one fence they would refuse each other. For a handle
// of several leases, call it for each in the same transaction.
func Advance(ctx context.Context, collection *mongo.Collection, name string, generation int64) error {
	if name == "" {
		return errors.New("fencing: the name is required")
	}
	if generation <= 0 {
		return fmt.Errorf("fencing: the generation must be a positive number from Acquire, not %d", generation)
	}
	if session := mongo.SessionFromContext(ctx); session == nil || !session.TransactionRunning() {
		return errors.New("fencing: Advance must run in the transaction that writes the data: " +
			"pass the context that WithTransaction gives to its callback")
	}
	// A higher fence does not match, so the upsert collides with its _id.
	_, err := collection.UpdateOne(ctx,
		bson.M{"_id": name, "generation": bson.M{"$lte": generation}},
		bson.M{"$set": bson.M{"generation": generation}, "$inc": bson.M{"writes": int64(1)}},
		options.UpdateOne().SetUpsert(true))
	if collidesOnID(err) {
		return fmt.Errorf("fencing: %w: the fence of %q is above %d", ErrStale, name, generation)
	}
	if err != nil {
		return fmt.Errorf("fencing: advance the fence of %q: %w", name, err)
	}
	return nil
}

// collidesOnID tells a collision with the fence from one in another unique index.
func collidesOnID(err error) bool {
	failure, ok := errors.AsType[mongo.WriteException](err)
	if !ok || len(failure.WriteErrors) == 0 || !mongo.IsDuplicateKeyError(err) {
		return false
	}
	return !failure.WriteErrors[0].Raw.Lookup("keyPattern", "_id").IsZero()
}
