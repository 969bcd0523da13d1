package mongodb

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/store"
)

// transaction is one attempt. Any failed statement aborts all of it.
type transaction struct {
	store *Store
	ctx   context.Context
	// comment, if set, marks the statements for other instances' orphan sweeps.
	comment string
	commit  store.Commit
	// versions are those of the leases that it has read and not written.
	versions map[string]version
}

// Committed implements store.Transaction.
func (t *transaction) Committed() store.Commit { return t.commit }

// Transact implements store.Store.
func (s *Store) Transact(ctx context.Context, limit time.Duration, body func(store.Transaction) error) error {
	return s.transact(ctx, limit, func(t *transaction) error { return body(t) })
}

// transact cannot use the driver's WithTransaction, which retries for two minutes
// and goes on committing after its context has ended.
func (s *Store) transact(ctx context.Context, limit time.Duration, body func(*transaction) error) error {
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
	t := &transaction{store: s, ctx: running}
	if err := body(t); err != nil {
		return describe(err)
	}

	committing, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := session.CommitTransaction(committing); err != nil {
		return describeCommit(err)
	}
	if at := session.OperationTime(); at != nil {
		t.commit.Time = timeOf(at.T, at.I)
		t.commit.ClusterTime, _ = session.ClusterTime().Lookup("$clusterTime").DocumentOK()
	}
	return nil
}

// findByID passes each of the documents that exists to found, with its _id.
func (t *transaction) findByID(collection string, ids []string, found func(id string, document bson.Raw) error) error {
	if len(ids) == 0 {
		return nil
	}
	return t.find(collection, bson.M{"_id": bson.M{"$in": ids}}, len(ids), found)
}

func (t *transaction) find(collection string, filter bson.M, limit int, found func(id string, document bson.Raw) error) error {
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

// transactPatiently is transact for rare calls: it outwaits conflicts.
func (s *Store) transactPatiently(ctx context.Context, body func(*transaction) error) error {
	const patience = 5 * time.Second
	// The pauses stay short, because MongoDB serves whoever happens to come next.
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, RandomizationFactor: 0.8, Multiplier: 1.5, MaxInterval: 30 * time.Millisecond}
	start := time.Now()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := s.transact(ctx, store.AttemptTimeout, body)
		if err != nil && store.Classify(err) != store.Conflict {
			return struct{}{}, backoff.Permanent(err)
		}
		if err != nil && time.Since(start) > store.OrphanAge {
			s.Unblock("")
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(patience))
	return err
}
