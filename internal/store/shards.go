package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// nudgePause is how soon a nudge follows a heartbeat, and bounds the load on the shards.
const nudgePause = 100 * time.Millisecond

// nudgeShards keeps a change stream moving behind mongos, which passes on an event
// only once every shard has written something later. A quiet shard does so every
// 10 s, and an instance would take that silence for the loss of MongoDB.
func (s *Store) nudgeShards(ctx context.Context) {
	for nudged := Time(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(nudgePause):
		}
		// A failure needs no report of its own: it shows as a late echo.
		if at := Time(s.pulse.latest.Load()); at > nudged && s.nudge(ctx, at) == nil {
			nudged = at
		}
	}
}

// nudge opens a change stream and closes it unread. That reaches every shard without
// a further privilege, and one that is asked for a time it has not reached writes a no-op.
func (s *Store) nudge(ctx context.Context, at Time) error {
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	cursor, err := s.own.RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: leasesCollection},
		{Key: "pipeline", Value: bson.A{bson.M{"$changeStream": bson.M{}}}},
		{Key: "cursor", Value: bson.M{"batchSize": 0}},
		{Key: "readConcern", Value: bson.M{"level": "majority", "afterClusterTime": at.timestamp()}},
	})
	if err != nil {
		return err
	}
	return cursor.Close(ctx)
}
