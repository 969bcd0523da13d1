package writer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/store"
)

// Each kind of transaction locks its own slot of a fence, so that they do not
// conflict with each other.
const (
	mainSlot = iota
	sideSlot
	firstApartSlot
)

const (
	// sharedTime is how long one slow write can hold up a lane. A distant or
	// overloaded MongoDB gets some of its own latencies on top.
	sharedTime      = 250 * time.Millisecond
	sharedLatencies = 3
	// Between these bounds a lane finds the size of group that takes a fraction of its time.
	minGroupOperations = 16
	maxGroupOperations = 512
	maxGroupBytes      = 2 << 20
	// maxGroupWrites is past where sharing saves much. Answering these while the rest
	// commit keeps callers and MongoDB busy at the same time.
	maxGroupWrites = 128
)

// A lane commits one group at a time, so the writes that arrive during a commit
// share the next. The main lane passes a group that conflicts or is slow to the
// side lane, which searches it for the cause.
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
	count, operations, bytes, company := 0, 0, 0, min(len(l.waiting), maxGroupWrites)
	for ; count < company && operations < maxOperations && bytes < maxGroupBytes; count++ {
		next := l.waiting[count]
		if next.company > 0 {
			if company = min(company, next.company); count >= company {
				break
			}
		}
		operations, bytes = operations+len(next.Operations), bytes+next.bytes
	}
	taken := slices.Clone(l.waiting[:count])
	l.waiting = slices.Delete(l.waiting, 0, count)
	return taken
}

func (w *Writer) runLane(ctx context.Context, l *lane) {
	size := store.GroupSize{Least: minGroupOperations, Most: maxGroupOperations}
	for ctx.Err() == nil {
		writes := l.take(size.Get())
		if len(writes) == 0 {
			select {
			case <-ctx.Done():
			case <-l.wake:
			}
			continue
		}
		g := &group{lane: l.name, slot: l.slot, limit: sharedTime + sharedLatencies*w.store.Latency(), writes: writes}
		if l == w.side {
			// What is in the way may be another copy of the same request.
			g.readReceipts, g.retries = true, sideRetries
		}
		w.commit(ctx, g)
		size.Note(g.took, g.limit)
	}
}
