//go:build faults

package faults

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
)

// workThroughGateways runs workers that write with a driver, until the context ends. Their
// leases are their own, since a write may wait for any open transaction of its tenure.
func (r *run) workThroughGateways(ctx context.Context, seed uint64, firstID int) {
	const gatewayRivals = 2
	contests := sized(3, 6)
	var workers sync.WaitGroup
	for index := range contests * (gatewayRivals + 1) {
		w := &worker{run: r, dice: newDice(seed, firstID+index), id: firstID + index, instance: index % len(r.instances)}
		workers.Go(func() {
			for pause(ctx, w.between(0, 100*time.Millisecond)) {
				if index < contests {
					w.leadWithDriver(ctx, fmt.Sprintf("gateway-leader-%d/%04d", index, r.now()/nameLife))
				} else {
					w.competeWithDriver(ctx, fmt.Sprintf("gateway-contest-%d/%04d", index%contests, r.now()/nameLife))
				}
			}
		})
	}
	workers.Wait()
}

// leadWithDriver keeps one driver through several faults.
func (w *worker) leadWithDriver(ctx context.Context, name string) {
	tenure := w.call(w.acquire(name, 2*nameLife, time.Second))
	if tenure.Outcome != history.Done {
		return
	}
	defer w.insist(w.under(tenure, history.Release))
	d, err := w.openDriver(tenure, w.instances...)
	if err != nil {
		return
	}
	defer d.close()
	for w.now()/nameLife == tenure.Answered/nameLife && pause(ctx, w.between(0, 200*time.Millisecond)) {
		if !w.step(d) {
			return
		}
	}
}

// step reads or writes once, and reports whether the next write would be free to go ahead.
// A transaction that failed may stay open, and keep the ledger locked, until its tenure ends.
func (w *worker) step(d *driver) bool {
	timeout := patience
	if w.percent(3) {
		timeout = w.between(time.Millisecond, 30*time.Millisecond)
	}
	switch choice := w.IntN(100); {
	case choice < 10:
		return d.read(timeout).Outcome != history.Lost
	case choice < 55:
		return d.write(timeout).Outcome != history.Lost
	default:
		return d.transact(timeout, nil).Outcome == history.Done
	}
}

// competeWithDriver works for a moment, and then has its tenure end under a write or a transaction.
func (w *worker) competeWithDriver(ctx context.Context, name string) {
	tenure := w.call(w.acquire(name, w.between(time.Second, 2*time.Second), w.between(time.Second, 3*time.Second)))
	if tenure.Outcome != history.Done {
		return
	}
	w.read(tenure)
	d, err := w.openDriver(tenure, w.instances...)
	if err != nil {
		return
	}
	defer d.close()
	d.read(patience)
	end := w.under(tenure, history.Release)
	if w.percent(30) {
		end = w.under(tenure, history.Revoke)
		end.Force = true
	}
	endAndLook := func() {
		w.call(end)
		w.read(tenure)
	}
	for range w.IntN(6) {
		if !w.step(d) {
			endAndLook()
			return
		}
	}

	switch ending := w.IntN(100); {
	case ending < 20:
		// Sleeps with its transaction open, and wakes as the lease lapses or once a rival has it.
		wake := tenure.Answered + tenure.TTL + w.between(-20*time.Millisecond, 300*time.Millisecond)
		d.transact(patience, func() { pause(ctx, wake-w.now()) })
	case ending < 40:
		d.transact(patience, endAndLook)
	default:
		last := d.write
		if ending < 70 {
			last = func(timeout time.Duration) history.Call { return d.transact(timeout, nil) }
		}
		var writer sync.WaitGroup
		writer.Go(func() { last(patience) })
		pause(ctx, w.between(0, 30*time.Millisecond))
		endAndLook()
		writer.Wait()
	}
	if w.percent(30) {
		w.step(d)
	}
}
