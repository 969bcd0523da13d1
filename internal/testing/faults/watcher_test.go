//go:build faults

package faults

import (
	"context"
	"slices"
	"sync"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// watcher follows every lease as the API says to: when its stream ends or misses
// two heartbeats, it resumes from its cursor on the next instance.
type watcher struct {
	run *run

	mutex  sync.Mutex
	cursor string
	events []history.Event
	// move ends the current stream.
	move func()
}

func (r *run) watch(instance int) *watcher {
	w := &watcher{run: r, move: func() {}}
	r.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; instance = (instance + 1) % len(r.instances) {
			if err := w.follow(ctx, r.instances[instance]); wire.ReasonOf(err) == wire.CursorInvalid {
				r.t.Errorf("a watcher's own cursor was refused: %v", err)
				return
			}
			pause(ctx, 20*time.Millisecond)
		}
	})
	return w
}

func (w *watcher) seen() []history.Event {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Clip(w.events)
}

func (w *watcher) moveOn() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.move()
}

func (w *watcher) follow(ctx context.Context, from *instance) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(2*wire.HeartbeatInterval, cancel)
	defer silence.Stop()
	w.mutex.Lock()
	w.move = cancel
	request := &leasedv1.WatchRequest{Cursor: w.cursor}
	w.mutex.Unlock()

	stream, err := from.leases.Watch(ctx, request)
	if err != nil {
		return err
	}
	var pending []history.Event
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		silence.Reset(2 * wire.HeartbeatInterval)
		if response.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN {
			pending = nil
		}
		if event, matters := toEvent(response); matters {
			event.Received = w.run.now()
			pending = append(pending, event)
		}
		// Only a cursor makes what came before it final: a snapshot has none until its end.
		if response.GetCursor() != "" {
			w.mutex.Lock()
			w.cursor, w.events, pending = response.GetCursor(), append(w.events, pending...), nil
			w.mutex.Unlock()
		}
	}
}

func toEvent(response *leasedv1.WatchResponse) (history.Event, bool) {
	state := response.GetState()
	event := history.Event{Name: state.GetName(), Generation: state.GetLease().GetGeneration()}
	switch response.GetType() {
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN:
		event.Type = history.Reset
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT:
		event.Type = history.SeenHeld
		if state.GetLease() == nil {
			event.Type, event.Generation = history.SeenFree, state.GetPrevious().GetLease().GetGeneration()
		}
	case leasedv1.EventType_EVENT_TYPE_ACQUIRED:
		event.Type = history.Acquired
	case leasedv1.EventType_EVENT_TYPE_ENDED:
		event.Type, event.Generation = history.Ended, state.GetPrevious().GetLease().GetGeneration()
		event.Reason = history.EndReason(state.GetPrevious().GetEndReason().String())
	default:
		return event, false
	}
	return event, true
}
