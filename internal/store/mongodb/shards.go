package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store"
)

// advancePause is how soon after a heartbeat the shards are advanced, and bounds the load on them.
const advancePause = 100 * time.Millisecond

// advanceShards keeps a change stream moving behind mongos, which passes on an event
// only once every shard has written something later. A quiet shard does so every
// 10 s, and an instance would take that silence for the loss of MongoDB.
func (s *Store) advanceShards(ctx context.Context) {
	for reached := store.Time(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(advancePause):
		}
		// A failure needs no report of its own: it shows as a late heartbeat.
		if at := store.Time(s.heartbeats.latest.Load()); at > reached && s.advance(ctx, at) == nil {
			reached = at
		}
	}
}

// advance opens a change stream and closes it unread. That reaches every shard without
// a further privilege, and one that is asked for a time it has not reached writes a no-op.
func (s *Store) advance(ctx context.Context, at store.Time) error {
	ctx, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
	defer cancel()
	cursor, err := s.own.RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: leasesCollection},
		{Key: "pipeline", Value: bson.A{bson.M{"$changeStream": bson.M{}}}},
		{Key: "cursor", Value: bson.M{"batchSize": 0}},
		{Key: "readConcern", Value: bson.M{"level": "majority", "afterClusterTime": timestamp(at)}},
	})
	if err != nil {
		return err
	}
	return cursor.Close(ctx)
}
