package store

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Transaction is one attempt. Any failed statement aborts all of it.
type Transaction struct {
	store *Store
	ctx   context.Context
	// comment, if set, marks the statements for other instances' orphan sweeps.
	comment string
}

// Transact runs body once in a transaction, and commits unless it fails. The
// statements get the limit, and the commit a time of its own.
//
// The driver's WithTransaction is no use here: it retries for two minutes, and
// goes on committing after its context has ended.
func (s *Store) Transact(ctx context.Context, limit time.Duration, body func(*Transaction) error) error {
	session, err := s.client.StartSession()
	if err != nil {
		return err
	}
	defer func() {
		ending, cancel := cleanupContext(ctx)
		defer cancel()
		session.EndSession(ending) // This aborts a transaction that is still open.
	}()
	if err := session.StartTransaction(); err != nil {
		return err
	}

	running, cancel := context.WithTimeout(mongo.NewSessionContext(ctx, session), limit)
	defer cancel()
	if err := body(&Transaction{store: s, ctx: running}); err != nil {
		return err
	}

	committing, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := session.CommitTransaction(committing); err != nil {
		// Even a commit that reports being interrupted may have taken effect.
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	return nil
}

// findByID passes each of the documents that exists to found, with its _id.
func (t *Transaction) findByID(collection string, ids []string, found func(id string, document bson.Raw) error) error {
	if len(ids) == 0 {
		return nil
	}
	return t.find(collection, bson.M{"_id": bson.M{"$in": ids}}, len(ids), found)
}

func (t *Transaction) find(collection string, filter bson.M, limit int, found func(id string, document bson.Raw) error) error {
	settings := options.Find().SetSort(bson.M{"_id": 1}).SetLimit(int64(limit)).SetBatchSize(int32(limit) + 1)
	cursor, err := t.store.own.Collection(collection).Find(t.ctx, filter, settings)
	if err != nil {
		return err
	}
	defer func() { _ = cursor.Close(t.ctx) }()
	for cursor.Next(t.ctx) {
		id, _ := cursor.Current.Lookup("_id").StringValueOK()
		if err := found(id, cursor.Current); err != nil {
			return fmt.Errorf("read %s %q: %w", collection, id, err)
		}
	}
	return cursor.Err()
}

// ConflictPauses gives the pauses between tries at a contended document. They
// stay short, because MongoDB serves whoever happens to come next.
func ConflictPauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, RandomizationFactor: 0.8, Multiplier: 1.5, MaxInterval: 30 * time.Millisecond}
}

// transactPatiently is Transact for rare calls: it outwaits conflicts.
func (s *Store) transactPatiently(ctx context.Context, body func(*Transaction) error) error {
	const patience = 5 * time.Second
	start := time.Now()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := s.Transact(ctx, AttemptTimeout, body)
		if err != nil && Classify(err) != Conflict {
			return struct{}{}, backoff.Permanent(err)
		}
		if err != nil && time.Since(start) > OrphanAge {
			s.Unblock("")
		}
		return struct{}{}, err
	}, backoff.WithBackOff(ConflictPauses()), backoff.WithMaxElapsedTime(patience))
	return err
}
