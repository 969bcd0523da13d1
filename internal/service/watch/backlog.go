package watch

import (
	"context"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// maxBacklogBytes is how much a watcher reads ahead of its caller.
	maxBacklogBytes = 2 << 20
	// maxCursorAge is where a snapshot becomes cheaper than reading the oplog.
	maxCursorAge = time.Hour
	// catchUpTime keeps a watcher's wait for its first message inside a heartbeat.
	catchUpTime = 3 * time.Second
)

// backlog is what a watcher has read from the store and not yet sent. It may be
// dropped between any two messages: the watcher then reads the rest again.
type backlog struct {
	items []item
	bytes int
	// release is set while the backlog has room in the budget.
	release func()
}

func (b *backlog) reserved() bool { return b.release != nil }

func (b *backlog) reserve(ctx context.Context, memory *budget.Budget) (err error) {
	if !b.reserved() {
		b.release, err = memory.TakeRead(ctx, maxBacklogBytes)
	}
	return err
}

func (b *backlog) full() bool { return b.bytes >= maxBacklogBytes }

func (b *backlog) push(next item) {
	b.items = append(b.items, next)
	b.bytes += next.bytes()
}

func (b *backlog) pop() item {
	next := b.items[0]
	b.items[0] = item{}
	b.items = b.items[1:]
	b.bytes -= next.bytes()
	return next
}

func (b *backlog) drop() {
	if b.reserved() {
		b.release()
	}
	*b = backlog{}
}

// snapshot is how much of one a watcher has sent.
type snapshot struct {
	scope uint64
	at    store.Time
	parts []store.Selection
	begun bool
	// seated says that the one name being watched has seats, which have been added to the parts.
	seated bool
	// after is the last name sent.
	after string
}

func (w *Watcher) startSnapshot(ctx context.Context, scope uint64) error {
	at, err := w.hub.store.Now(ctx)
	if err != nil {
		return w.storeError(ctx, err)
	}
	w.snapshot = &snapshot{scope: scope, at: at, parts: []store.Selection{w.request.Selection}}
	if w.request.Parts != nil {
		w.snapshot.parts = w.request.Parts()
	}
	return nil
}

// readSnapshot fills the backlog with the snapshot's next leases. It keeps its room in
// the budget from one call to the next, so that a crowd's snapshots finish in turn.
func (w *Watcher) readSnapshot(ctx context.Context) error {
	// One lease is no more than the message that every watcher may have in hand.
	if w.request.Selection.Name == "" || w.snapshot.seated {
		if err := w.backlog.reserve(ctx, w.hub.budget); err != nil {
			return err
		}
	}
	if !w.snapshot.begun {
		w.backlog.push(item{kind: snapshotBegin})
		return nil
	}
	for state, err := range store.LeasesIn(ctx, w.hub.store, w.snapshot.at, store.Scan{After: w.snapshot.after}, w.snapshot.parts) {
		if err != nil {
			return w.storeError(ctx, err)
		}
		if !watches(w.request.Selection, &state) {
			continue
		}
		w.backlog.push(item{kind: snapshotLease, state: &state})
		if state.Name == w.request.Selection.Name && state.Seats > 0 && !w.snapshot.seated {
			w.snapshot.seated = true
			w.snapshot.parts = []store.Selection{w.request.Selection, {Prefix: state.Name + lease.SeatMark}}
			return nil
		}
		if w.backlog.full() {
			return nil
		}
	}
	w.backlog.push(item{kind: snapshotEnd, position: endOf(w.snapshot.at)})
	return nil
}

// catchUp fills the backlog with some of the events between the cursor and the hub's
// recent ones. If it gets nowhere, it leaves the watcher due for a snapshot.
func (w *Watcher) catchUp(ctx context.Context) {
	reached := w.readMissed(ctx)
	if reached.after(w.cursor.position) {
		w.backlog.push(item{kind: skip, position: reached})
	} else {
		w.cursor = cursor{}
	}
}

// readMissed collects before anything is sent, so that a slow watcher holds no
// change stream open.
func (w *Watcher) readMissed(ctx context.Context) (reached position) {
	start := w.cursor.position
	if _, latest := w.hub.reach(); latest.time.Since(start.time) > maxCursorAge {
		return position{}
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	if w.hub.catchUps.Acquire(ctx, 1) != nil {
		return position{}
	}
	defer w.hub.catchUps.Release(1)
	if w.backlog.reserve(ctx, w.hub.budget) != nil {
		return position{}
	}
	err := w.hub.store.Follow(ctx, start.time, func(notice *store.Notice) bool {
		for _, next := range items(notice) {
			reached = next.position
			if next.state != nil && reached.after(start) && watches(w.request.Selection, next.state) {
				w.backlog.push(next)
			}
		}
		floor, _ := w.hub.reach()
		return floor.after(reached) && !w.backlog.full()
	})
	if err != nil && len(w.backlog.items) == 0 {
		return position{}
	}
	return reached
}
