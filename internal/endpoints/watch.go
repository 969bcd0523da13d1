package endpoints

import (
	"context"
	"iter"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// silenceLimit is two missed heartbeats.
const silenceLimit = 2 * wire.HeartbeatInterval

// Watch yields a stream's events, heartbeats included, and resumes on another
// instance when the stream breaks or falls silent. Its only error comes last,
// and is one that Do could return. onUnreachable is as in Call.
func (p *Pool) Watch(ctx context.Context, request *leasedv1.WatchRequest, onUnreachable func(error)) iter.Seq2[*leasedv1.WatchResponse, error] {
	return func(yield func(*leasedv1.WatchResponse, error) bool) {
		cursor := request.GetCursor()
		retries := retries{pool: p, call: Call{Key: request.GetName() + request.GetPrefix(), OnUnreachable: onUnreachable}}
		for {
			target := retries.next()
			resumed := &leasedv1.WatchRequest{Name: request.GetName(), Prefix: request.GetPrefix(), Cursor: cursor}
			err := target.stream(ctx, resumed, func(event *leasedv1.WatchResponse) bool {
				// A snapshot's events have no cursor, so a break in one asks for another.
				if event.GetCursor() != "" || event.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN {
					cursor = event.GetCursor()
				}
				if event.GetCursor() != "" {
					retries.reset()
				}
				return yield(event, nil)
			})
			if err == nil {
				return
			}
			if err := retries.failed(ctx, target, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// stream reads until deliver returns false, which is the only way to a nil error.
func (i *instance) stream(ctx context.Context, request *leasedv1.WatchRequest, deliver func(*leasedv1.WatchResponse) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(silenceLimit, cancel)
	defer silence.Stop()

	stream, err := i.current.Load().Leases.Watch(ctx, request)
	if err != nil {
		return err
	}
	// Only the first event counts as awaited: heartbeats vouch for the rest.
	i.pending.Add(1)
	event, err := stream.Recv()
	i.pending.Add(-1)
	for err == nil {
		// The time that the consumer takes is not the instance's silence.
		silence.Stop()
		if !deliver(event) {
			return nil
		}
		silence.Reset(silenceLimit)
		event, err = stream.Recv()
	}
	return err
}
