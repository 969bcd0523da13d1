package watch

import (
	"context"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// stallTime is how long a caller may leave a message unread before its watcher gives
// its backlog up. Callers that never read would otherwise keep the budget from all others.
const stallTime = 250 * time.Millisecond

// Request says what to watch.
type Request struct {
	Selection store.Selection
	// Cursor may be empty. The watch opens with a snapshot unless it can resume from it.
	Cursor string
	// Parts, if set, is asked before each snapshot which parts of the selection to read.
	// It does not filter events.
	Parts func() []store.Selection
}

// Message is one step of a watch. State must not be changed.
type Message struct {
	Type   leasedv1.EventType
	State  *lease.State
	Cursor string
}

// Watcher is one watch, for use by one goroutine.
type Watcher struct {
	hub     *Hub
	request Request
	wake    chan struct{}

	// cursor is where the watcher has got to. Its scope is zero before a snapshot.
	cursor cursor
	// At most one of these is set. With neither, the watcher is catching up.
	snapshot     *snapshot
	subscription *subscription
	backlog      backlog
}

// Watch sends the selected leases' events until ctx ends or something fails.
func (h *Hub) Watch(ctx context.Context, request Request, send func(Message) error) error {
	w, err := h.Open(ctx, request)
	if err != nil {
		return err
	}
	defer w.Close()
	for ctx.Err() == nil {
		message, found, err := w.Next(ctx)
		if err != nil {
			return err
		}
		if !found {
			w.wait(ctx)
			continue
		}
		if err := w.deliver(message, send); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (w *Watcher) wait(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-w.wake:
	}
}

// deliver sends a message, and drops the backlog if that takes too long.
func (w *Watcher) deliver(message Message, send func(Message) error) error {
	if !w.backlog.reserved() {
		return send(message)
	}
	dropped := make(chan struct{})
	stall := time.AfterFunc(stallTime, func() {
		w.backlog.drop()
		close(dropped)
	})
	defer func() {
		if !stall.Stop() {
			<-dropped
		}
	}()
	return send(message)
}

// Open starts a watch that its caller steps with Next, and must Close.
func (h *Hub) Open(ctx context.Context, request Request) (*Watcher, error) {
	w := &Watcher{hub: h, request: request, wake: make(chan struct{}, 1)}
	if request.Cursor != "" {
		resumed, err := parseCursor(request.Cursor)
		if err != nil {
			return nil, err
		}
		w.cursor = resumed
	}
	if !h.admitted.TryAcquire(1) {
		return nil, wire.Busy("watchers", time.Second)
	}
	h.telemetry.Watchers.Add(ctx, 1)
	if err := w.checkCursor(ctx); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close ends the watch. It must be called once.
func (w *Watcher) Close() {
	if w.subscription != nil {
		w.hub.unsubscribe(w.subscription)
	}
	w.backlog.drop()
	w.hub.telemetry.Watchers.Add(context.Background(), -1)
	w.hub.admitted.Release(1)
}

// checkCursor forgets a cursor from the future, which no event would ever pass.
// One that is only ahead of this instance is waited for.
func (w *Watcher) checkCursor(ctx context.Context) error {
	if _, latest := w.hub.reach(); !w.cursor.position.after(latest) {
		return nil
	}
	now, err := w.hub.store.Now(ctx)
	if err != nil {
		return w.storeError(ctx, err)
	}
	if w.cursor.position.time > now {
		w.cursor = cursor{}
	}
	return nil
}

// Next returns the next message, if there is one yet. It may read from the store, for
// which it needs room in the budget, but it never waits for an event. An error ends the watch.
func (w *Watcher) Next(ctx context.Context) (message Message, found bool, err error) {
	for err == nil {
		switch {
		case len(w.backlog.items) > 0:
			next := w.backlog.pop()
			message = w.advance(next)
			if next.kind != skip {
				return message, true, nil
			}
		case w.snapshot != nil:
			err = w.readSnapshot(ctx)
		case w.subscription != nil:
			next, dropped, cause := w.hub.take(w.subscription)
			if dropped {
				w.subscription = nil
				err = cause
				continue
			}
			if next.position.isZero() {
				return Message{}, false, nil
			}
			return w.advance(next), true, nil
		default:
			err = w.join(ctx)
		}
	}
	return Message{}, false, err
}

// advance moves the watcher past an item, and makes a message of it.
func (w *Watcher) advance(next item) Message {
	message := Message{Type: next.kind, State: next.state}
	switch next.kind {
	case snapshotBegin:
		w.snapshot.begun = true
		return message
	case snapshotLease:
		w.snapshot.after = next.state.Name
		return message
	case snapshotEnd:
		w.cursor.scope = w.snapshot.scope
		w.snapshot = nil
	}
	w.cursor.position = next.position
	message.Cursor = w.cursor.String()
	return message
}

// join subscribes, or else takes a step towards where it can.
func (w *Watcher) join(ctx context.Context) (err error) {
	w.backlog.drop()
	scope := scopeOf(w.hub.store.Epoch(), w.request.Selection)
	if w.cursor.scope != scope {
		return w.startSnapshot(ctx, scope)
	}
	w.subscription, err = w.hub.subscribe(w.request.Selection, w.cursor.position, w.wake)
	if err != nil || w.subscription != nil {
		return err
	}
	w.catchUp(ctx)
	return ctx.Err()
}

func (w *Watcher) storeError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return w.hub.telemetry.StoreFailed(err)
}
