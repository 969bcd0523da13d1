package writer

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// maxLong of the writes that run apart may take their full time. The last slot
	// is for briefTime only, so that slow writes do not hold up those merely large.
	maxLong   = store.FenceSlots - firstApartSlot - 1
	briefTime = time.Second
)

// apart admits the writes that run in transactions of their own, one for each
// fence slot. There are so few because a running statement keeps one of MongoDB's
// write tickets, of which a small server has four, and renewals need one too.
type apart struct {
	slots chan int
	long  *semaphore.Weighted
}

func newApart() apart {
	a := apart{slots: make(chan int, store.FenceSlots), long: semaphore.NewWeighted(maxLong)}
	for slot := firstApartSlot; slot < store.FenceSlots; slot++ {
		a.slots <- slot
	}
	return a
}

func (w *Writer) runApart(current *write) (verdict, error) {
	if current.slow {
		if err := w.apart.long.Acquire(current.ctx, 1); err != nil {
			return undecided, err
		}
		defer w.apart.long.Release(1)
	}
	g := &group{lane: "writes-apart", limit: wire.MaxWriteTime, readReceipts: true, writes: []*write{current}}
	select {
	case g.slot = <-w.apart.slots:
		defer func() { w.apart.slots <- g.slot }()
	case <-current.ctx.Done():
		return undecided, current.ctx.Err()
	}
	switch {
	case current.slow:
	case w.apart.long.TryAcquire(1):
		defer w.apart.long.Release(1)
	default:
		g.limit = briefTime
	}
	// Cancelling would not undo the work, and the caller's retry will want its receipt.
	w.commit(context.WithoutCancel(current.ctx), g)
	return <-current.done, nil
}
