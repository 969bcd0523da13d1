package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// Follow implements store.Store.
func (s *Store) Follow(ctx context.Context, from store.Time, receive func(*store.Notice) bool) error {
	start := timestamp(from)
	settings := options.ChangeStream().SetStartAtOperationTime(&start)
	if s.sharded {
		// mongos hears of a quiet shard's progress only when a wait for its events ends.
		settings.SetMaxAwaitTime(2 * advancePause)
	}
	stream, err := s.own.Collection(leasesCollection).Watch(ctx, mongo.Pipeline{}, settings)
	if err != nil {
		return streamError(err)
	}
	defer func() {
		closing, cancel := cleanupContext(ctx)
		defer cancel()
		_ = stream.Close(closing) // MongoDB times an abandoned cursor out.
	}()
	var notice store.Notice
	queues := pagedQueues{}
	for stream.Next(ctx) {
		relevant, err := s.decodeNotice(stream.Current, &notice)
		if err != nil {
			return fmt.Errorf("%w: %w", store.ErrGap, err)
		}
		if err := queues.complete(ctx, s, &notice); err != nil {
			return err
		}
		notice.EndsBatch = stream.RemainingBatchLength() == 0
		if relevant && !receive(&notice) {
			return nil
		}
	}
	if stream.Err() == nil {
		return errors.New("MongoDB closed the change stream")
	}
	return streamError(stream.Err())
}

// pagedQueues is the latest queue that one stream has brought of each lease that has pages.
type pagedQueues map[string][]lease.Waiter

// complete fills a notice's queue from the revision before. A stream that began after
// that one reads the pages, as they stood at the notice's time.
func (q pagedQueues) complete(ctx context.Context, s *Store, notice *store.Notice) error {
	if notice.Kind != store.Revised {
		return nil
	}
	state := &notice.State
	if !slices.ContainsFunc(state.Queue, func(waiter lease.Waiter) bool { return waiter.Rank != 0 }) {
		delete(q, state.Name)
		return nil
	}
	if !fillBlanks(state.Queue, q[state.Name]) {
		if err := s.readPagesAt(ctx, notice.Time, state); err != nil {
			return pagesError(err)
		}
	}
	q[state.Name] = state.Queue
	return nil
}

// pagesError makes a gap of an error that the same read would meet again.
func pagesError(err error) error {
	const snapshotTooOld, snapshotUnavailable, staleChunkHistory = 239, 246, 283
	number := code(err)
	gone := number == snapshotTooOld || number == snapshotUnavailable || number == staleChunkHistory
	if gone || errors.Is(err, errMissingPage) {
		return fmt.Errorf("%w: %w", store.ErrGap, err)
	}
	return err
}

func streamError(err error) error {
	const cappedPositionLost, changeStreamFatal = 136, 280
	if number := code(err); number == codeHistoryLost || number == cappedPositionLost || number == changeStreamFatal {
		return fmt.Errorf("%w: %w", store.ErrGap, err)
	}
	return err
}

func (s *Store) decodeNotice(change bson.Raw, notice *store.Notice) (relevant bool, err error) {
	seconds, increment, _ := change.Lookup("clusterTime").TimestampOK()
	*notice = store.Notice{Time: timeOf(seconds, increment)}
	id := change.Lookup("documentKey", "_id")
	name, isLease := id.StringValueOK()
	notice.State.Name = name

	switch kind, _ := change.Lookup("operationType").StringValueOK(); kind {
	case "insert", "replace":
		document, _ := change.Lookup("fullDocument").DocumentOK()
		if !isLease {
			instance, _ := id.ObjectIDOK()
			s.decodeHeartbeat(instance, document, notice)
			return true, nil
		}
		decoded, err := decode(document, leaseFields)
		notice.State = decoded.State
		notice.Events = decoded.Events
		notice.FirstEvent = decoded.FirstEvent
		return true, err
	case "update":
		fields, _ := change.Lookup("updateDescription", "updatedFields").DocumentOK()
		notice.Kind = store.Renewed
		notice.State.Renewals = integer(fields, "renewals")
		renewedAt, found := fields.Lookup(renewalPath(store.Format2)).TimeOK()
		if !found {
			renewedAt, _ = fields.Lookup(renewalPath(store.Format1)).TimeOK()
		}
		notice.State.Tenure.RenewedAt = renewedAt
		// The switch to format 2 updates leases too, and renews none.
		return isLease && notice.State.Renewals != 0, nil
	case "delete":
		notice.Kind = store.Purged
		return isLease, nil
	default:
		return false, fmt.Errorf("the collection saw a %s", kind)
	}
}

func (s *Store) decodeHeartbeat(instance bson.ObjectID, document bson.Raw, notice *store.Notice) {
	if instance == s.instance {
		notice.Kind = store.OwnHeartbeat
		notice.Lag = time.Since(s.started) - time.Duration(integer(document, "uptime"))
	} else {
		notice.Kind = store.PeerHeartbeat
		notice.Instance = instance.Hex()
	}
}
