package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/core/lease"
)

// ErrGap means that a change stream cannot go on from where it was: the oplog has
// moved past that point, or the collection was dropped or renamed.
var ErrGap = errors.New("the change stream has a gap")

// NoticeKind says which fields of a Notice are set.
type NoticeKind int

const (
	// Revised sets State, Events and FirstEvent.
	Revised NoticeKind = iota
	// Renewed sets the State's Name, Renewals and perhaps Tenure.RenewedAt.
	Renewed
	// Purged sets the State's Name.
	Purged
	// Echo is this instance's own heartbeat, and sets Lag.
	Echo
)

// Notice is one majority-committed write to the leases.
type Notice struct {
	Kind NoticeKind
	// Time is shared by the writes of a transaction.
	Time   Time
	State  lease.State
	Events []lease.Event
	// FirstEvent is the number of Events[0] among the events at Time.
	FirstEvent int32
	Lag        time.Duration
	// EndsBatch says that the next notice takes another request to MongoDB.
	EndsBatch bool
}

// Follow passes on every write from a time onward, that time included, in order,
// until receive returns false or the stream fails. The Notice is reused.
func (s *Store) Follow(ctx context.Context, from Time, receive func(*Notice) bool) error {
	start := from.timestamp()
	settings := options.ChangeStream().SetStartAtOperationTime(&start)
	if s.sharded {
		// mongos hears of a quiet shard's progress only when a wait for its events ends.
		settings.SetMaxAwaitTime(2 * nudgePause)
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
	var notice Notice
	for stream.Next(ctx) {
		relevant, err := s.decodeNotice(stream.Current, &notice)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrGap, err)
		}
		if notice.EndsBatch = stream.RemainingBatchLength() == 0; relevant && !receive(&notice) {
			return nil
		}
	}
	if stream.Err() == nil {
		return errors.New("MongoDB closed the change stream")
	}
	return streamError(stream.Err())
}

func streamError(err error) error {
	const cappedPositionLost, changeStreamFatal = 136, 280
	if number := Code(err); number == codeHistoryLost || number == cappedPositionLost || number == changeStreamFatal {
		return fmt.Errorf("%w: %w", ErrGap, err)
	}
	return err
}

func (s *Store) decodeNotice(change bson.Raw, notice *Notice) (relevant bool, err error) {
	seconds, increment, _ := change.Lookup("clusterTime").TimestampOK()
	*notice = Notice{Time: timeOf(seconds, increment)}
	id := change.Lookup("documentKey", "_id")
	name, isLease := id.StringValueOK()
	notice.State.Name = name

	switch kind, _ := change.Lookup("operationType").StringValueOK(); kind {
	case "insert", "replace":
		document, _ := change.Lookup("fullDocument").DocumentOK()
		if !isLease {
			instance, _ := id.ObjectIDOK()
			notice.Kind, notice.Lag = Echo, time.Since(s.started)-time.Duration(integer(document, "uptime"))
			return instance == s.instance, nil
		}
		decoded, err := decodeLease(document)
		notice.State, notice.Events, notice.FirstEvent = decoded.State, decoded.Events, decoded.FirstEvent
		return true, err
	case "update":
		fields, _ := change.Lookup("updateDescription", "updatedFields").DocumentOK()
		notice.Kind, notice.State.Renewals = Renewed, integer(fields, "renewals")
		notice.State.Tenure.RenewedAt, _ = fields.Lookup(renewedAtField).TimeOK()
		return isLease, nil
	case "delete":
		notice.Kind = Purged
		return isLease, nil
	default:
		return false, fmt.Errorf("the collection saw a %s", kind)
	}
}
