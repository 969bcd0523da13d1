//go:build faults

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
)

const (
	// rivals is how many workers share a contest, which is for one name at a time.
	rivals = 4
	// nameLife is how long a contest keeps a name. Porcupine judges one name at a
	// time, and its memory grows with the square of that name's calls.
	nameLife = 20 * time.Second
	// memory is how many of its requests a worker may replay. They stay well within
	// the ten minutes for which the service remembers them.
	memory = 30
)

// dice is a seeded source of choices for one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed uint64, stream int) dice { return dice{rand.New(rand.NewPCG(seed, uint64(stream)))} }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

// worker is a careless caller. It renews late, writes after its tenure, gives up
// on calls, repeats old ones and meddles with its rivals' tenures.
type worker struct {
	*run
	dice
	id, instance int
	// sent holds recent Acquires and Writes, and count guesses the ledger's length.
	sent  []history.Call
	count int
}

// work runs the workers until the context ends. Half compete, and half lead unopposed.
func (r *run) work(ctx context.Context, seed uint64) {
	contests := sized(8, 16)
	var workers sync.WaitGroup
	for id := range contests * rivals {
		w := &worker{run: r, dice: newDice(seed, id), id: id, instance: id % len(r.instances)}
		workers.Go(func() {
			for pause(ctx, w.between(0, 100*time.Millisecond)) {
				name := fmt.Sprintf("contest-%d/%04d", id%contests, r.now()/nameLife)
				if w.percent(30) {
					w.meddle(name)
				} else {
					w.compete(ctx, name)
				}
			}
		})
	}
	for id := contests * rivals; id < 2*contests*rivals; id++ {
		w := &worker{run: r, dice: newDice(seed, id), id: id, instance: id % len(r.instances)}
		workers.Go(func() {
			for ctx.Err() == nil {
				w.lead(ctx, fmt.Sprintf("leader-%d/%04d", id, r.now()/nameLife))
			}
		})
	}
	const firstJointID = 1000 // Past every other worker's.
	workers.Go(func() { r.workJointly(ctx, seed, firstJointID) })
	workers.Go(func() { r.workInSeats(ctx, seed) })
	workers.Go(func() { r.workInBundles(ctx, seed) })
	r.workThroughGateways(ctx, seed, 2*contests*rivals)
	workers.Wait()
}

// lead is the ordinary use: one unopposed tenure that lasts through several faults.
func (w *worker) lead(ctx context.Context, name string) {
	tenure := w.call(w.acquire(name, 2*nameLife, time.Second))
	if w.count = 0; tenure.Outcome != history.Done {
		return
	}
	for w.now()/nameLife == tenure.Answered/nameLife && pause(ctx, w.between(0, 2*time.Second)) {
		w.hold(ctx, tenure)
	}
	w.insist(w.under(tenure, history.Release))
}

// route addresses a call and picks its deadline, now and then one that ends in mid-commit.
func (w *worker) route(call history.Call) (history.Call, time.Duration) {
	if w.percent(10) {
		w.instance = w.IntN(len(w.instances))
	}
	call.Worker, call.Instance = w.id, w.instance
	switch {
	case w.percent(3):
		return call, w.between(time.Millisecond, 30*time.Millisecond)
	case w.percent(20):
		return call, call.Wait + time.Second
	default:
		return call, call.Wait + patience
	}
}

// call usually retries an unknown outcome on the next instance, and sometimes leaves it open.
func (w *worker) call(call history.Call) history.Call {
	if call.Request != "" {
		w.sent = append(w.sent[max(0, len(w.sent)-memory):], call)
	}
	return w.retry(call)
}

func (w *worker) retry(call history.Call) history.Call {
	for {
		if call = w.send(w.route(call)); call.Outcome != history.Unknown {
			return call
		}
		w.instance = (w.instance + 1) % len(w.instances)
		if w.percent(15) || !pause(w.t.Context(), w.between(0, 100*time.Millisecond)) {
			return call
		}
	}
}

func (w *worker) compete(ctx context.Context, name string) {
	request := w.acquire(name, w.between(500*time.Millisecond, 1500*time.Millisecond), 0)
	if w.percent(20) {
		// Some tenures must outlive a fault, and get work done on a slow machine.
		request.TTL *= 4
	}
	if w.percent(60) {
		request.Wait = w.between(100*time.Millisecond, 3*time.Second)
	}
	if w.percent(10) {
		request.LockDelay = w.between(0, 500*time.Millisecond)
	}
	if w.percent(30) {
		request.JobKey = fmt.Sprint("job-", int(w.now()/(3*time.Second)))
	}
	tenure := w.call(request)
	if tenure.Outcome != history.Done {
		return
	}
	renewed := w.hold(ctx, tenure)

	switch ending := w.IntN(100); {
	case ending < 82:
		release := w.under(tenure, history.Release)
		release.CompleteJob = tenure.JobKey != "" && w.percent(30)
		w.race(tenure, release)
	case ending < 94:
		// Wakes just as the lease lapses, so that a renewal and a write race the expiry.
		pause(ctx, renewed+tenure.TTL+w.between(-20*time.Millisecond, 20*time.Millisecond)-w.now())
		w.race(tenure, w.under(tenure, history.Renew))
	default:
		return
	}
	if w.percent(30) {
		w.call(w.under(tenure, history.Write))
	}
}

// hold works under a tenure for a while, and returns when it last saw it renewed.
func (w *worker) hold(ctx context.Context, tenure history.Call) time.Duration {
	renewed := tenure.Answered
	for range w.IntN(14) {
		next := w.under(tenure, history.Write)
		switch choice := w.IntN(100); {
		case choice < 25:
			next = w.under(tenure, history.Renew)
		case choice < 35:
			next = w.under(tenure, history.Check)
		case choice < 55:
			// Often a little ahead, so that a refused write could succeed when it is replayed.
			next.Conditional, next.Count = true, max(1, w.count+w.IntN(3))
		case choice < 60:
			next.CompleteJob = tenure.JobKey != ""
		case choice < 65:
			w.read(tenure)
			continue
		}
		answer := w.call(next)
		if answer.Outcome == history.Done && answer.Kind == history.Renew {
			renewed = answer.Answered
		}
		if answer.Outcome == history.Done && answer.Kind == history.Write {
			w.count++
		}
		if answer.Outcome == history.Lost || !pause(ctx, w.between(0, 20*time.Millisecond)) {
			break
		}
	}
	return renewed
}

// race sends a call that may end a tenure while a write is on its way through
// another instance, and then looks at once at what the ledger holds.
func (w *worker) race(tenure, call history.Call) {
	write := on(w.IntN(len(w.instances)), w.under(tenure, history.Write))
	var writer sync.WaitGroup
	writer.Go(func() { w.send(write, patience) })
	pause(w.t.Context(), w.between(0, 5*time.Millisecond))
	w.call(call)
	w.read(tenure)
	writer.Wait()
}

func (w *worker) read(tenure history.Call) {
	if read := w.send(history.Call{Kind: history.Read, Worker: w.id, Name: tenure.Name}, time.Second); read.Outcome == history.Done {
		w.count = read.Count
	}
}

func (w *worker) meddle(name string) {
	if len(w.sent) > 0 && w.percent(40) {
		w.retry(w.sent[w.IntN(len(w.sent))])
		return
	}
	seen := w.call(history.Call{Kind: history.Get, Name: name})
	if seen.Generation == 0 {
		w.call(history.Call{Kind: history.Purge, Name: name})
		return
	}
	switch choice := w.IntN(100); {
	case choice < 15:
		revoke := w.under(seen, history.Revoke)
		revoke.Force = w.percent(50)
		w.race(seen, revoke)
	case choice < 25:
		w.call(history.Call{Kind: history.Purge, Name: name})
	case choice < 40:
		seen.Generation += 1 << 32
		w.call(w.under(seen, history.Write))
	case choice < 42:
		w.watchers[w.IntN(len(w.watchers))].moveOn()
	case choice < 70 && len(seen.Queue) > 0:
		w.handOver(seen)
	default:
		w.call(w.under(seen, history.Check))
	}
}
