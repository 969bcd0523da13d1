package mongodb

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// heartbeatRetry is short so that an instance is back soon after an election.
	heartbeatRetry = 100 * time.Millisecond
	// heartbeatRetention is when another instance clears a heartbeat away. Clearing a
	// live one does no harm: the next one puts it back.
	heartbeatRetention = time.Hour
	// missedHeartbeats is after how many an instance itself stops being ready.
	missedHeartbeats = 3
)

func timeOf(seconds, increment uint32) store.Time {
	return store.Time(seconds)<<32 | store.Time(increment)
}

func timestamp(t store.Time) bson.Timestamp { return bson.Timestamp{T: uint32(t >> 32), I: uint32(t)} }

// heartbeats lets the callers of Now share the next heartbeat.
type heartbeats struct {
	mutex  sync.Mutex
	next   *heartbeat
	wanted chan struct{}
	// latency is the time that the last successful heartbeat took.
	latency atomic.Int64
	// latest is the store.Time of that heartbeat.
	latest atomic.Uint64
}

type heartbeat struct {
	done chan struct{}
	time store.Time
	err  error
}

// Now implements store.Store. It takes a real write to learn such a time: a deposed
// primary would answer any read.
func (s *Store) Now(ctx context.Context) (store.Time, error) {
	s.heartbeats.mutex.Lock()
	if s.heartbeats.next == nil {
		s.heartbeats.next = &heartbeat{done: make(chan struct{})}
		signal(s.heartbeats.wanted)
	}
	next := s.heartbeats.next
	s.heartbeats.mutex.Unlock()
	select {
	case <-next.done:
		return next.time, next.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Latency implements store.Store.
func (s *Store) Latency() time.Duration { return time.Duration(s.heartbeats.latency.Load()) }

// expiry is when a record that is to be kept for a time may be cleared. MongoDB
// judges that by its own clock, so this instance's being behind must not count.
func (s *Store) expiry(retention time.Duration) time.Time {
	mongoSeconds := timestamp(store.Time(s.heartbeats.latest.Load())).T
	return time.UnixMilli(max(time.Now().UnixMilli(), 1000*int64(mongoSeconds))).Add(retention)
}

func (s *Store) writeHeartbeats(ctx context.Context) {
	s.clearHeartbeats(ctx, bson.M{"_id": anyInstance(), "at": bson.M{"$lt": time.Now().Add(-heartbeatRetention)}})
	defer s.clearHeartbeats(ctx, bson.M{"_id": s.instance})
	for pause := store.HeartbeatInterval; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.heartbeats.wanted:
		case <-time.After(pause):
		}
		s.heartbeats.mutex.Lock()
		waiting := s.heartbeats.next
		s.heartbeats.next = nil
		s.heartbeats.mutex.Unlock()

		start := time.Now()
		at, err := s.writeHeartbeat(ctx)
		pause = heartbeatRetry
		if err == nil {
			pause = store.HeartbeatInterval - time.Since(start)
			s.heartbeats.latest.Store(uint64(at))
			s.heartbeats.latency.Store(int64(time.Since(start)))
		}
		if waiting != nil {
			waiting.time = at
			waiting.err = err
			close(waiting.done)
		}
	}
}

// writeHeartbeat writes among the leases, so that one change stream carries both.
// Its _id is not a string, so no name can collide with it or select it.
func (s *Store) writeHeartbeat(ctx context.Context) (store.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	fields := bson.M{"uptime": time.Since(s.started), "at": time.Now(), formatField: s.spelling()}
	if s.config.Gateway != "" {
		fields["gateway"] = s.config.Gateway
	}
	reply, err := s.own.RunCommand(ctx, bson.D{
		{Key: "update", Value: leasesCollection},
		{Key: "updates", Value: bson.A{bson.M{
			"q": bson.M{"_id": s.instance}, "u": fields, "upsert": true,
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

// anyInstance selects the _ids of heartbeats.
func anyInstance() bson.M { return bson.M{"$type": "objectId"} }

// anyLive reports whether one of the selected heartbeats moves. That of an instance
// that is dead, frozen or in a backup stands still.
func (s *Store) anyLive(ctx context.Context, heartbeats bson.M) (bool, error) {
	read := func() (uptimes []int64, err error) {
		err = s.own.Collection(leasesCollection).Distinct(ctx, "uptime", heartbeats).Decode(&uptimes)
		return uptimes, err
	}
	before, err := read()
	if err != nil {
		return false, err
	}
	for range missedHeartbeats {
		if err := sleep(ctx, store.HeartbeatInterval); err != nil {
			return false, err
		}
		after, err := read()
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(after, func(uptime int64) bool { return !slices.Contains(before, uptime) }) {
			return true, nil
		}
		if len(after) == 0 {
			break
		}
	}
	return false, nil
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

func signal(wanted chan<- struct{}) {
	select {
	case wanted <- struct{}{}:
	default:
	}
}
