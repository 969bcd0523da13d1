package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	snapshotBegin = leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN
	snapshot      = leasedv1.EventType_EVENT_TYPE_SNAPSHOT
	snapshotEnd   = leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END
	updated       = leasedv1.EventType_EVENT_TYPE_UPDATED
	heartbeat     = leasedv1.EventType_EVENT_TYPE_HEARTBEAT
)

func mark(kind leasedv1.EventType, cursor string) *leasedv1.WatchResponse {
	return &leasedv1.WatchResponse{Type: kind, Cursor: cursor}
}

func held(kind leasedv1.EventType, cursor, value string) *leasedv1.WatchResponse {
	event := mark(kind, cursor)
	event.State = &leasedv1.LeaseState{Name: "job", Lease: &leasedv1.Lease{Generation: 1, Value: value}}
	return event
}

func TestWatchResumesElsewhereAfterTwoMissedHeartbeats(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		s.watch = func(call watchCall, send func(*leasedv1.WatchResponse)) error {
			switch call.number {
			case 1:
				time.Sleep(5 * time.Second)
				send(mark(heartbeat, "b"))
				return call.hang()
			case 2:
				send(mark(snapshotBegin, ""))
				return errUnavailable
			default:
				return wire.Errorf(wire.NotAllowed, "no")
			}
		}
		var last error
		for _, last = range c.Watch(t.Context(), "job", client.After("a")) {
		}
		wantError(t, last, client.ErrDenied)
		watches := calls[*leasedv1.WatchRequest](s)
		equal(t, "the move", watches[1].at, 15*time.Second)
		equal(t, "the same instance", watches[1].instance == watches[0].instance, false)
		for index, want := range []string{"a", "b", ""} {
			equal(t, "the cursor", watches[index].request.GetCursor(), want)
		}
	})
}

func TestSlowConsumerIsNotTakenForSilence(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		s.watch = func(call watchCall, send func(*leasedv1.WatchResponse)) error {
			send(mark(heartbeat, "a"))
			send(mark(heartbeat, "b"))
			return call.hang()
		}
		for event, err := range c.WatchPrefix(t.Context(), "") {
			must(t, err)
			time.Sleep(time.Minute)
			if event.GetCursor() == "b" {
				break
			}
		}
		equal(t, "streams", len(calls[*leasedv1.WatchRequest](s)), 1)
	})
}

func TestFollowYieldsChangesAndTheEndOfAnOutage(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		s.watch = func(call watchCall, send func(*leasedv1.WatchResponse)) error {
			var events []*leasedv1.WatchResponse
			if call.number == 1 {
				events = append(events, mark(snapshotBegin, ""), held(snapshot, "", "one"), mark(snapshotEnd, "a"), mark(heartbeat, "b"),
					mark(snapshotBegin, ""), held(snapshot, "", "one"), mark(snapshotEnd, "c"), held(updated, "d", "two"))
			}
			if call.number == 5 {
				events = append(events, mark(heartbeat, "e"), mark(snapshotBegin, ""), mark(snapshotEnd, "f"))
				defer func() { _ = call.hang() }()
			}
			for _, event := range events {
				send(event)
			}
			return errUnavailable
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var seen []string
		for leader, err := range c.Follow(ctx, "job", client.OnUnreachable(func(error) { seen = append(seen, "unreachable") })) {
			if err != nil {
				wantError(t, err, context.DeadlineExceeded)
				break
			}
			seen = append(seen, leader.Value)
		}
		equal(t, "the values", seen, []string{"one", "two", "unreachable", "two", ""})
	})
}
