package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// beatInterval lets an instance miss two heartbeats within the 3 s after which
	// it takes MongoDB for lost.
	beatInterval = time.Second
	// beatRetry is short so that an instance is back soon after an election.
	beatRetry = 100 * time.Millisecond
	// beatRetention is when another instance clears a heartbeat away. Clearing a
	// live one does no harm: the next beat puts it back.
	beatRetention = time.Hour
)

// Time is a cluster time: a place in MongoDB's one order of commits.
type Time uint64

func timeOf(seconds, increment uint32) Time { return Time(seconds)<<32 | Time(increment) }

func (t Time) timestamp() bson.Timestamp { return bson.Timestamp{T: uint32(t >> 32), I: uint32(t)} }

// Since is roughly how long after an earlier time this one is.
func (t Time) Since(earlier Time) time.Duration {
	return time.Duration(int64(t>>32)-int64(earlier>>32)) * time.Second
}

// pulse lets the callers of Now share the next heartbeat.
type pulse struct {
	mutex  sync.Mutex
	next   *heartbeat
	wanted chan struct{}
	// latency is the time that the last successful heartbeat took.
	latency atomic.Int64
	// latest is the Time of that heartbeat, whose seconds are MongoDB's wall clock.
	latest atomic.Uint64
}

type heartbeat struct {
	done chan struct{}
	time Time
	err  error
}

// Now returns a majority-committed time that is later than everything
// acknowledged before the call. It takes a real write to learn one: a deposed
// primary would answer any read.
func (s *Store) Now(ctx context.Context) (Time, error) {
	s.pulse.mutex.Lock()
	if s.pulse.next == nil {
		s.pulse.next = &heartbeat{done: make(chan struct{})}
		signal(s.pulse.wanted)
	}
	next := s.pulse.next
	s.pulse.mutex.Unlock()
	select {
	case <-next.done:
		return next.time, next.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Latency is how long the smallest majority write has just taken.
func (s *Store) Latency() time.Duration { return time.Duration(s.pulse.latency.Load()) }

// expiry is when a record that is to be kept for a time may be cleared. MongoDB
// judges that by its own clock, so this instance's being behind must not count.
func (s *Store) expiry(retention time.Duration) time.Time {
	return time.UnixMilli(max(time.Now().UnixMilli(), 1000*int64(Time(s.pulse.latest.Load()).timestamp().T))).Add(retention)
}

func (s *Store) beat(ctx context.Context) {
	s.clearHeartbeats(ctx, bson.M{"_id": bson.M{"$type": "objectId"}, "at": bson.M{"$lt": time.Now().Add(-beatRetention)}})
	defer s.clearHeartbeats(ctx, bson.M{"_id": s.instance})
	for pause := beatInterval; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.pulse.wanted:
		case <-time.After(pause):
		}
		s.pulse.mutex.Lock()
		waiting := s.pulse.next
		s.pulse.next = nil
		s.pulse.mutex.Unlock()

		start := time.Now()
		at, err := s.writeHeartbeat(ctx)
		if pause = beatRetry; err == nil {
			pause = beatInterval - time.Since(start)
			s.pulse.latest.Store(uint64(at))
			s.pulse.latency.Store(int64(time.Since(start)))
		}
		if waiting != nil {
			waiting.time, waiting.err = at, err
			close(waiting.done)
		}
	}
}

// writeHeartbeat writes among the leases, so that one change stream carries both.
// Its _id is not a string, so no name can collide with it or select it.
func (s *Store) writeHeartbeat(ctx context.Context) (Time, error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	reply, err := s.own.RunCommand(ctx, bson.D{
		{Key: "update", Value: leasesCollection},
		{Key: "updates", Value: bson.A{bson.M{
			"q": bson.M{"_id": s.instance}, "u": bson.M{"uptime": time.Since(s.started), "at": time.Now()}, "upsert": true,
		}}},
		{Key: "writeConcern", Value: bson.M{"w": "majority", "j": true}},
	}).Raw()
	if err != nil {
		return 0, err
	}
	seconds, increment, ok := reply.Lookup("operationTime").TimestampOK()
	if !ok {
		return 0, errors.New("MongoDB's reply has no operationTime")
	}
	return timeOf(seconds, increment), nil
}

func (s *Store) clearHeartbeats(ctx context.Context, filter bson.M) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_, _ = s.own.Collection(leasesCollection).DeleteMany(ctx, filter) // A later instance clears what is left.
}

func signal(wanted chan<- struct{}) {
	select {
	case wanted <- struct{}{}:
	default:
	}
}
