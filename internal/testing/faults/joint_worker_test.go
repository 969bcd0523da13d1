//go:build faults

package faults

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
)

// jointly makes the writes under a tenure joint ones, which another tenure fences too.
func jointly(own, other history.Call) history.Call {
	own.Also = []history.TenureID{{Name: other.Name, Generation: other.Generation}}
	return own
}

func alsoOf(call *history.Call) (also []*leasedv1.TenureID) {
	for _, other := range call.Also {
		also = append(also, &leasedv1.TenureID{Name: other.Name, Generation: other.Generation})
	}
	return also
}

// write sends a FencedWrite, or a JointWrite if the call has other tenures.
func (r *run) write(ctx context.Context, call *history.Call) ([]*leasedv1.OperationResult, error) {
	leases := r.instances[call.Instance].leases
	if len(call.Also) == 0 {
		written, err := leases.FencedWrite(ctx, r.increment(call))
		return written.GetResults(), err
	}
	written, err := leases.JointWrite(ctx, &leasedv1.JointWriteRequest{Write: r.increment(call), Also: alsoOf(call)})
	return written.GetResults(), err
}

// blamedIn is the lease that the gateway's error names.
func blamedIn(message string) string {
	_, rest, _ := strings.Cut(message, `of lease "`)
	name, _, _ := strings.Cut(rest, `"`)
	return name
}

// workJointly runs workers that hold two leases at once, until the context ends. Two
// compete with JointWrite, and two with a driver.
func (r *run) workJointly(ctx context.Context, seed uint64, firstID int) {
	var workers sync.WaitGroup
	for index := range 4 {
		w := &worker{run: r, dice: newDice(seed, firstID+index), id: firstID + index, instance: index % len(r.instances)}
		work := w.writeJointly
		if index%2 == 1 {
			work = w.driveJointly
		}
		workers.Go(func() {
			for pause(ctx, w.between(0, 100*time.Millisecond)) {
				w.holdJointly(ctx, fmt.Sprintf("joint-%d/%04d", index%2, r.now()/nameLife), work)
			}
		})
	}
	workers.Wait()
}

// holdJointly takes two leases in name order. The work is to write under both, and to call
// end, which ends the tenure that is not the writes' own and then looks at the ledger.
func (w *worker) holdJointly(ctx context.Context, prefix string, work func(tenure history.Call, end func())) {
	first := w.call(w.acquire(prefix+"/a", 3*time.Second, 2*time.Second))
	if first.Outcome != history.Done {
		return
	}
	second := w.call(w.acquire(prefix+"/b", 2*time.Second, time.Second))
	if second.Outcome != history.Done {
		w.call(w.under(first, history.Release))
		return
	}
	own, other := first, second
	if w.percent(30) {
		own, other = second, first
	}
	work(jointly(own, other), func() {
		switch way := w.IntN(100); {
		case way < 10:
			pause(ctx, other.Answered+other.TTL+w.between(-20*time.Millisecond, 300*time.Millisecond)-w.now())
		case way < 40:
			revoke := w.under(other, history.Revoke)
			revoke.Force = true
			w.call(revoke)
		default:
			w.call(w.under(other, history.Release))
		}
		w.read(own)
	})
	w.call(w.under(own, history.Release))
}

// endUnder ends the other tenure while a write is on its way.
func (w *worker) endUnder(write, end func()) {
	var writer sync.WaitGroup
	writer.Go(write)
	pause(w.t.Context(), w.between(0, 10*time.Millisecond))
	end()
	writer.Wait()
}

func (w *worker) writeJointly(tenure history.Call, end func()) {
	for range w.IntN(6) {
		w.call(w.under(tenure, history.Write))
	}
	late := on(w.IntN(len(w.instances)), w.under(tenure, history.Write))
	w.endUnder(func() { w.send(late, patience) }, end)
	w.call(w.under(tenure, history.Write))
	w.retry(w.sent[w.IntN(len(w.sent))])
}

func (w *worker) driveJointly(tenure history.Call, end func()) {
	d, err := w.openDriver(tenure, w.instances...)
	if err != nil {
		end()
		return
	}
	defer d.close()
	for range w.IntN(4) {
		if !w.step(d) {
			end()
			return
		}
	}
	// A transaction that fails before its commit has not called end.
	end = sync.OnceFunc(end)
	switch way := w.IntN(3); way {
	case 0:
		d.transact(patience, end)
		end()
	case 1:
		w.endUnder(func() { d.transact(patience, nil) }, end)
	default:
		w.endUnder(func() { d.write(patience) }, end)
	}
	d.write(patience)
}
