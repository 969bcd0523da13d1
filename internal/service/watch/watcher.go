package watch

import (
	"context"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxCursorAge is where a snapshot becomes cheaper than reading the oplog.
	maxCursorAge = time.Hour
	// catchUpTime keeps a watcher's wait for its first message inside a heartbeat.
	catchUpTime = 3 * time.Second
)

// Message is one step of a watch. State must not be changed.
type Message struct {
	Type   leasedv1.EventType
	State  *lease.State
	Cursor string
}

type watcher struct {
	hub       *Hub
	selection store.Selection
	send      func(Message) error
	// cursor is where the watcher has got to. Its scope is zero before a snapshot.
	cursor cursor
}

// Watch sends the selected leases' events until ctx ends or something fails.
// It opens with a snapshot unless it can resume from the cursor.
func (h *Hub) Watch(ctx context.Context, selection store.Selection, from string, send func(Message) error) (err error) {
	w := &watcher{hub: h, selection: selection, send: send}
	if from != "" {
		if w.cursor, err = parseCursor(from); err != nil {
			return err
		}
	}
	if !h.admitted.TryAcquire(1) {
		return wire.Busy("watchers", time.Second)
	}
	defer h.admitted.Release(1)
	h.telemetry.Watchers.Add(ctx, 1)
	defer h.telemetry.Watchers.Add(ctx, -1)

	for err = w.checkCursor(ctx); err == nil; {
		err = w.step(ctx)
	}
	return err
}

// checkCursor forgets a cursor from the future, which no event would ever pass.
// One that is only ahead of this instance is waited for.
func (w *watcher) checkCursor(ctx context.Context) error {
	if _, latest := w.hub.reach(); !w.cursor.position.after(latest) {
		return nil
	}
	now, err := w.hub.store.Now(ctx)
	if w.cursor.position.time > now {
		w.cursor = cursor{}
	}
	return w.storeError(ctx, err)
}

func (w *watcher) step(ctx context.Context) error {
	scope := scopeOf(w.hub.store.Epoch(), w.selection)
	if w.cursor.scope != scope {
		return w.snapshot(ctx, scope)
	}
	subscribed, err := w.hub.subscribe(w.selection, w.cursor.position)
	if err != nil {
		return err
	}
	if subscribed == nil {
		return w.catchUp(ctx)
	}
	defer w.hub.unsubscribe(subscribed)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-subscribed.wake:
		}
		queue, dropped, err := w.hub.take(subscribed)
		if dropped {
			return err
		}
		for _, next := range queue {
			if err := w.deliver(next); err != nil {
				return err
			}
		}
	}
}

func (w *watcher) snapshot(ctx context.Context, scope uint64) error {
	at, err := w.hub.store.Now(ctx)
	if err != nil {
		return w.storeError(ctx, err)
	}
	if err := w.send(Message{Type: leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN}); err != nil {
		return err
	}
	for state, err := range w.hub.store.Leases(ctx, at, store.Scan{Selection: w.selection}) {
		if err != nil {
			return w.storeError(ctx, err)
		}
		if err := w.send(Message{Type: leasedv1.EventType_EVENT_TYPE_SNAPSHOT, State: &state}); err != nil {
			return err
		}
	}
	w.cursor = cursor{scope, endOf(at)}
	return w.send(Message{Type: leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END, Cursor: w.cursor.String()})
}

// catchUp reads some of the events between the cursor and the hub's recent ones
// from MongoDB. If it gets nowhere, it leaves the watcher due for a snapshot.
func (w *watcher) catchUp(ctx context.Context) error {
	missed, reached := w.readMissed(ctx)
	for _, event := range missed {
		if err := w.deliver(event); err != nil {
			return err
		}
	}
	if reached.after(w.cursor.position) {
		w.cursor.position = reached
	} else if len(missed) == 0 {
		w.cursor = cursor{}
	}
	return ctx.Err()
}

// readMissed collects before anything is sent, so that a slow watcher holds no
// change stream open.
func (w *watcher) readMissed(ctx context.Context) (missed []item, reached position) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	start := w.cursor.position
	if _, latest := w.hub.reach(); latest.time.Since(start.time) > maxCursorAge || w.hub.catchUps.Acquire(ctx, 1) != nil {
		return nil, position{}
	}
	defer w.hub.catchUps.Release(1)
	weight := 0
	err := w.hub.store.Follow(ctx, start.time, func(notice *store.Notice) bool {
		for _, next := range items(notice) {
			if reached = next.position; next.state != nil && reached.after(start) && w.selection.Matches(next.state.Name) {
				missed, weight = append(missed, next), weight+next.weight()
			}
		}
		floor, _ := w.hub.reach()
		return floor.after(reached) && weight < maxQueued
	})
	if err != nil && len(missed) == 0 {
		return nil, position{}
	}
	return missed, reached
}

func (w *watcher) deliver(next item) error {
	w.cursor.position = next.position
	return w.send(Message{Type: eventType(next.kind), State: next.state, Cursor: w.cursor.String()})
}

func eventType(kind lease.EventKind) leasedv1.EventType {
	switch kind {
	case lease.EventAcquired:
		return leasedv1.EventType_EVENT_TYPE_ACQUIRED
	case lease.EventUpdated:
		return leasedv1.EventType_EVENT_TYPE_UPDATED
	case lease.EventEnded:
		return leasedv1.EventType_EVENT_TYPE_ENDED
	case lease.EventReported:
		return leasedv1.EventType_EVENT_TYPE_REPORTED
	case lease.EventDisabled:
		return leasedv1.EventType_EVENT_TYPE_DISABLED
	case lease.EventEnabled:
		return leasedv1.EventType_EVENT_TYPE_ENABLED
	default:
		return leasedv1.EventType_EVENT_TYPE_HEARTBEAT
	}
}

func (w *watcher) storeError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return w.hub.telemetry.StoreFailed(err)
}
