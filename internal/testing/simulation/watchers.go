package simulation

import (
	"context"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// watcherPatience is the silence after which a watcher moves to another instance.
const watcherPatience = wire.HeartbeatInterval

// watchCommits adds a watcher that hears of each change at the moment of its commit,
// so that the checkers know exactly when each tenure began and ended.
func (w *world) watchCommits() {
	w.History.Watchers = [][]history.Event{{{Type: history.Reset}}}
	w.database.Committed = func(notice *store.Notice) {
		for _, event := range notice.Events {
			if event.Kind == lease.EventUpdated {
				continue
			}
			kind := history.Acquired
			if event.Kind == lease.EventEnded {
				kind = history.Ended
			}
			w.History.Watchers[0] = append(w.History.Watchers[0], w.event(kind, notice.State.Name, event.Tenure))
		}
	}
}

func (w *world) event(kind history.EventType, name string, tenure *lease.Tenure) history.Event {
	return history.Event{Type: kind, Name: name, Generation: tenure.Generation, Reason: endReason(tenure.EndReason), Received: w.clock.Now()}
}

// watcher follows every lease through an instance's hub, and moves between instances by cursor.
type watcher struct {
	*world
	number int
	cursor string
	// call is the one that it is listening to, or nil.
	call *watchCall
}

type watchCall struct {
	heardAt time.Duration
	// snapshot is recorded once it is whole.
	snapshot []history.Event
}

func (w *world) startWatcher() {
	r := &watcher{world: w, number: len(w.History.Watchers)}
	w.History.Watchers = append(w.History.Watchers, nil)
	w.outside.Go(func() {
		for ; ; w.outside.Pause(250 * time.Millisecond) {
			if r.call == nil || w.clock.Now()-r.call.heardAt > watcherPatience || w.running() && w.chance(30) {
				s := w.instances[w.anyInstance()]
				call := &watchCall{heardAt: w.clock.Now()}
				r.call = call
				s.process.Go(func() { r.listen(s, call) })
			}
		}
	})
}

// listen runs on the instance.
func (r *watcher) listen(s *server, call *watchCall) {
	ctx := context.Background()
	source, err := s.hub.Open(ctx, watch.Request{Cursor: r.cursor})
	if err == nil {
		defer source.Close()
	}
	for err == nil && r.call == call {
		var message watch.Message
		var found bool
		message, found, err = source.Next(ctx)
		if found && r.call == call {
			r.receive(message)
		} else {
			s.process.Pause(100 * time.Millisecond)
		}
	}
	if r.call == call {
		r.call = nil
	}
}

func (r *watcher) receive(message watch.Message) {
	call, events, state := r.call, &r.History.Watchers[r.number], message.State
	call.heardAt = r.clock.Now()
	if message.Cursor != "" {
		r.cursor = message.Cursor
	}
	switch message.Type {
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN:
		call.snapshot = []history.Event{{Type: history.Reset, Received: r.clock.Now()}}
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT:
		kind := history.SeenFree
		if state.Phase == lease.Held {
			kind = history.SeenHeld
		}
		call.snapshot = append(call.snapshot, r.event(kind, state.Name, &state.Tenure))
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END:
		*events = append(*events, call.snapshot...)
	case leasedv1.EventType_EVENT_TYPE_ACQUIRED:
		*events = append(*events, r.event(history.Acquired, state.Name, &state.Tenure))
	case leasedv1.EventType_EVENT_TYPE_ENDED:
		*events = append(*events, r.event(history.Ended, state.Name, &state.Tenure))
	default:
	}
}
