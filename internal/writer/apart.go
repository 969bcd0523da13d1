package writer

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// maxApart leaves most of the driver's 100 connections to everything else.
const maxApart = 32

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
