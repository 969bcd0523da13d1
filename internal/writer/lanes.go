package writer

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// Each kind of transaction locks its own slot of a fence, so that they do not
// conflict with each other.
const (
	mainSlot = iota
	sideSlot
	firstApartSlot
)

const (
	// sharedTime is all that one slow write can cost the others of its group.
	sharedTime = 250 * time.Millisecond
	// A full group takes a fraction of sharedTime. Without bulkWrite every
	// operation is a round trip.
	maxGroupOperations = 512
	maxUnbatchedGroup  = 96
	maxGroupBytes      = 2 << 20
	// maxApart leaves most of the driver's 100 connections to everything else.
	maxApart = 32
	// contendedTime is how long a lease's writes go to the side lane after a conflict.
	contendedTime = time.Second
	// fencePause is about as long as another instance holds a fence for a small group.
	fencePause = 4 * time.Millisecond
)

// A lane commits one group at a time, so the writes that arrive during a commit
// share the next. The main lane passes a conflicting group to the side lane,
// which searches it for the cause.
type lane struct {
	name string
	slot int
	wake chan struct{}

	mutex   sync.Mutex
	waiting []*write
}

func newLane(name string, slot int) *lane {
	return &lane{name: name, slot: slot, wake: make(chan struct{}, 1)}
}

func (l *lane) add(next *write) {
	l.mutex.Lock()
	l.waiting = append(l.waiting, next)
	l.mutex.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *lane) take(maxOperations int) []*write {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	count := 0
	for operations, bytes := 0, 0; count < len(l.waiting) && operations < maxOperations && bytes < maxGroupBytes; count++ {
		operations, bytes = operations+len(l.waiting[count].Operations), bytes+l.waiting[count].bytes
	}
	taken := slices.Clone(l.waiting[:count])
	l.waiting = slices.Delete(l.waiting, 0, count)
	return taken
}

func (w *Writer) runLane(ctx context.Context, l *lane) {
	maxOperations := maxGroupOperations
	if !w.store.Bulk() {
		maxOperations = maxUnbatchedGroup
	}
	for ctx.Err() == nil {
		if writes := l.take(maxOperations); len(writes) > 0 {
			w.commit(ctx, &group{lane: l.name, slot: l.slot, limit: sharedTime, readReceipts: l == w.side, writes: writes})
			continue
		}
		select {
		case <-ctx.Done():
		case <-l.wake:
		}
	}
}

// separate deals with a group that conflicted, or failed with nobody to blame.
func (w *Writer) separate(ctx context.Context, g *group, err error) {
	conflict := store.Classify(err) != store.Rejected
	if conflict {
		// A sweep kills only what has been idle for a second, so asking early is safe.
		w.sweeps.Do(func() { w.store.Unblock("") })
	}
	writes := g.writes
	slices.SortStableFunc(writes, func(a, b *write) int { return strings.Compare(a.Name, b.Name) })
	oneLease := writes[0].Name == writes[len(writes)-1].Name
	if conflict && oneLease && g.slot < firstApartSlot {
		w.contention.add(writes[0].Name)
	}
	if oneLease && errors.Is(err, store.ErrAtFence) {
		// Every part would meet the same fence. The pause keeps the lane from spinning.
		_ = pause(ctx, rand.N(fencePause))
		g.dismissAll(conflicted)
		return
	}
	if len(writes) == 1 || conflict && g.slot == mainSlot {
		g.dismissAll(conflicted)
		return
	}
	// Cutting between leases finds a contended fence in few steps.
	middle := len(writes) / 2
	if !oneLease {
		pivot := writes[middle].Name
		if middle = slices.IndexFunc(writes, func(other *write) bool { return other.Name == pivot }); middle == 0 {
			middle = slices.IndexFunc(writes, func(other *write) bool { return other.Name != pivot })
		}
	}
	for _, half := range [][]*write{writes[:middle:middle], writes[middle:]} {
		w.commit(ctx, &group{lane: g.lane, slot: g.slot, limit: g.limit, readReceipts: g.readReceipts, writes: half})
	}
}

// contention remembers the leases whose writes have just conflicted.
type contention struct {
	mutex sync.Mutex
	until map[string]time.Time
}

func (c *contention) add(name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	if c.until == nil {
		c.until = map[string]time.Time{}
	}
	if _, known := c.until[name]; !known {
		for other, until := range c.until {
			if until.Before(now) {
				delete(c.until, other)
			}
		}
	}
	c.until[name] = now.Add(contendedTime)
}

func (c *contention) has(name string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	until, known := c.until[name]
	return known && time.Now().Before(until)
}

// apart hands out the fence slots of writes that run in transactions of their own.
type apart struct {
	running *semaphore.Weighted
	mutex   sync.Mutex
	leases  map[string]*slots
}

type slots struct {
	free  chan int
	users int
}

func (a *apart) join(name string) *slots {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	shared := a.leases[name]
	if shared == nil {
		shared = &slots{free: make(chan int, store.FenceSlots)}
		for slot := firstApartSlot; slot < store.FenceSlots; slot++ {
			shared.free <- slot
		}
		a.leases[name] = shared
	}
	shared.users++
	return shared
}

func (a *apart) leave(name string) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.leases[name].users--; a.leases[name].users == 0 {
		delete(a.leases, name)
	}
}

func (w *Writer) runApart(current *write) (verdict, error) {
	shared := w.apart.join(current.Name)
	defer w.apart.leave(current.Name)
	var slot int
	select {
	case slot = <-shared.free:
		defer func() { shared.free <- slot }()
	case <-current.ctx.Done():
		return undecided, current.ctx.Err()
	}
	if err := w.apart.running.Acquire(current.ctx, 1); err != nil {
		return undecided, err
	}
	defer w.apart.running.Release(1)
	// Cancelling would not undo the work, and the caller's retry will want its receipt.
	w.commit(context.WithoutCancel(current.ctx), &group{
		lane: "writes-apart", slot: slot, limit: wire.MaxWriteTime, readReceipts: true, writes: []*write{current},
	})
	return <-current.done, nil
}
