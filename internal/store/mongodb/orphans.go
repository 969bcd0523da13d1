package mongodb

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// endingAge is how long a write must have run before its tenure's end kills it.
	// Most are done by then.
	endingAge = 20 * time.Millisecond
	// sweepPause bounds the load that a long conflict puts on MongoDB.
	sweepPause = 100 * time.Millisecond
	// complaintPause keeps a missing privilege from flooding the log.
	complaintPause = time.Minute
)

type orphans struct {
	mutex sync.Mutex
	// ending holds the names of the leases whose endings are blocked.
	ending map[string]bool
	wanted chan struct{}
}

// commentPrefix begins the comment of a write that the end of a tenure may kill. Instances
// of different releases read each other's.
const commentPrefix = "leased: write under "

func writeComment(names []string) string { return commentPrefix + strings.Join(names, separator) }

// Unblock implements store.Store.
func (s *Store) Unblock(ending string) {
	s.orphans.mutex.Lock()
	defer s.orphans.mutex.Unlock()
	if ending != "" {
		if s.orphans.ending == nil {
			s.orphans.ending = map[string]bool{}
		}
		s.orphans.ending[ending] = true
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
		if err != nil && classify(err) == store.Rejected && (complained.IsZero() || time.Since(complained) > complaintPause) {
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
		// Idle and Busy are sums over the whole transaction.
		Idle     int64  `bson:"timeInactiveMicros"`
		Busy     int64  `bson:"timeActiveMicros"`
		Prepared *int64 `bson:"timePreparedMicros"`
	} `bson:"transaction"`
}

func (o openTransaction) idle() bool {
	return !o.Active && o.Transaction.Prepared == nil && o.Transaction.Idle >= store.OrphanAge.Microseconds()
}

// writesUnder reports whether it is running a write under any of the leases.
func (o openTransaction) writesUnder(leases map[string]bool) bool {
	names, marked := strings.CutPrefix(o.Comment, commentPrefix)
	return o.Active && marked && slices.ContainsFunc(strings.Split(names, separator), func(name string) bool { return leases[name] })
}

// killOrphans spares a running commit, which has no comment, and a write that is
// merely slow. Killing the wrong one would cost a retry, never safety.
func (s *Store) killOrphans(ctx context.Context, ending map[string]bool) error {
	ctx, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
	defer cancel()
	for name := range ending {
		if err := s.killEndingSessions(ctx, name); err != nil {
			return err
		}
	}
	earlier, err := s.openTransactions(ctx)
	if err != nil {
		return err
	}
	err = s.kill(ctx, earlier, func(open openTransaction) bool { return open.writesUnder(ending) })
	if err != nil || !slices.ContainsFunc(earlier, openTransaction.idle) {
		return err
	}

	// A live write of many round trips is often idle too, but not for two looks on end.
	time.Sleep(sweepPause + min(s.Latency(), store.OrphanAge/2))
	later, err := s.openTransactions(ctx)
	if err != nil {
		return err
	}
	return s.kill(ctx, later, func(now openTransaction) bool {
		return now.idle() && slices.ContainsFunc(earlier, func(then openTransaction) bool {
			return then.Session.ID.Equal(now.Session.ID) && then.Transaction.Busy == now.Transaction.Busy
		})
	})
}

func (s *Store) kill(ctx context.Context, open []openTransaction, selected func(openTransaction) bool) error {
	var sessions bson.A
	for _, candidate := range open {
		if selected(candidate) {
			sessions = append(sessions, candidate.Session)
		}
	}
	if err := s.killSessions(ctx, sessions); err != nil || len(sessions) == 0 {
		return err
	}
	s.config.Telemetry.Orphans.Add(ctx, int64(len(sessions)))
	s.config.Telemetry.Logger.Warn("killed transactions that blocked others", "count", len(sessions))
	return nil
}

func (s *Store) killSessions(ctx context.Context, sessions bson.A) error {
	if len(sessions) == 0 {
		return nil // An empty list would kill every session.
	}
	return s.admin.RunCommand(ctx, bson.D{{Key: "killSessions", Value: sessions}}).Err()
}

// openTransactions lists this service's transactions that are old enough to be killed.
func (s *Store) openTransactions(ctx context.Context) (open []openTransaction, err error) {
	// Behind mongos, a transaction belongs on its shard to the cluster's internal user, and
	// only allUsers shows it. On a replica set, allUsers would need a further privilege.
	cursor, err := s.admin.RunCommandCursor(ctx, bson.D{
		{Key: "aggregate", Value: 1},
		{Key: "pipeline", Value: bson.A{
			bson.M{"$currentOp": bson.M{"idleSessions": true, "allUsers": s.sharded}},
			bson.M{"$match": bson.M{"appName": s.appName, "transaction.timeOpenMicros": bson.M{"$gte": endingAge.Microseconds()}}},
			bson.M{"$project": bson.M{"active": 1, "lsid": 1, "transaction": 1, "comment": "$command.comment"}},
		}},
		{Key: "cursor", Value: bson.M{}},
	})
	if err == nil {
		err = cursor.All(ctx, &open)
	}
	return open, err
}
