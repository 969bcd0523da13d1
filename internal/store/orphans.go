package store

import (
	"context"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// OrphanAge is how long a caller is blocked before it asks for a sweep, and how
	// long a transaction must have been idle to be killed. A live instance leaves
	// one idle for milliseconds; left alone, an orphan blocks for over a minute.
	OrphanAge = time.Second
	// sweepPause bounds the load that a long conflict puts on MongoDB.
	sweepPause = 100 * time.Millisecond
	// complaintPause keeps a missing privilege from flooding the log.
	complaintPause = time.Minute
)

type orphans struct {
	mutex sync.Mutex
	// ending holds the comments of the writes that stand in an ending's way.
	ending map[string]bool
	wanted chan struct{}
}

func writeComment(name string) string { return "leased: write under " + name }

// Unblock asks for this service's abandoned transactions to be killed soon. If
// ending names a lease, its long-running writes are killed too.
func (s *Store) Unblock(ending string) {
	s.orphans.mutex.Lock()
	defer s.orphans.mutex.Unlock()
	if ending != "" {
		if s.orphans.ending == nil {
			s.orphans.ending = map[string]bool{}
		}
		s.orphans.ending[writeComment(ending)] = true
	}
	signal(s.orphans.wanted)
}

func (s *Store) sweepOrphans(ctx context.Context) {
	var complained time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.orphans.wanted:
		}
		s.orphans.mutex.Lock()
		ending := s.orphans.ending
		s.orphans.ending = nil
		s.orphans.mutex.Unlock()

		err := s.killOrphans(ctx, ending)
		if err != nil && Classify(err) == Rejected && (complained.IsZero() || time.Since(complained) > complaintPause) {
			complained = time.Now()
			s.config.Telemetry.Logger.Warn("MongoDB refuses $currentOp or killSessions: all stays safe, but an abandoned transaction "+
				"blocks its leases until MongoDB ends it, which can take 90 s; see `leased doctor`", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(sweepPause):
		}
	}
}

type openTransaction struct {
	Active  bool `bson:"active"`
	Session struct {
		ID bson.Binary `bson:"id"`
	} `bson:"lsid"`
	Comment     string `bson:"comment"`
	Transaction struct {
		Idle     int64  `bson:"timeInactiveMicros"`
		Prepared *int64 `bson:"timePreparedMicros"`
	} `bson:"transaction"`
}

// doomed spares a running commit, which has no comment, and a write that is
// merely slow. Killing the wrong one would cost a retry, never safety.
func (o openTransaction) doomed(ending map[string]bool) bool {
	if o.Transaction.Prepared != nil {
		return false
	}
	if o.Active {
		return ending[o.Comment]
	}
	return o.Transaction.Idle >= OrphanAge.Microseconds()
}

func (s *Store) killOrphans(ctx context.Context, ending map[string]bool) error {
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	cursor, err := s.admin.RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: 1},
		{Key: "pipeline", Value: bson.A{
			bson.M{"$currentOp": bson.M{"idleSessions": true}},
			bson.M{"$match": bson.M{"appName": s.appName, "transaction.timeOpenMicros": bson.M{"$gte": OrphanAge.Microseconds()}}},
			bson.M{"$project": bson.M{"active": 1, "lsid": 1, "transaction": 1, "comment": "$command.comment"}},
		}},
		{Key: "cursor", Value: bson.M{}},
	})
	if err != nil {
		return err
	}
	var open []openTransaction
	if err := cursor.All(ctx, &open); err != nil {
		return err
	}
	var sessions bson.A
	for _, transaction := range open {
		if transaction.doomed(ending) {
			sessions = append(sessions, transaction.Session)
		}
	}
	if len(sessions) == 0 {
		return nil // An empty list would kill every session.
	}
	if err := s.admin.RunCommand(ctx, bson.D{{Key: "killSessions", Value: sessions}}).Err(); err != nil {
		return err
	}
	s.config.Telemetry.Orphans.Add(ctx, int64(len(sessions)))
	s.config.Telemetry.Logger.Warn("killed transactions that blocked others", "count", len(sessions))
	return nil
}
