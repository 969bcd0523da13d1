//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// sitters share one name, and outnumber its seats.
	sitters   = 5
	mostSeats = 3
	// firstSitter keeps their numbers, and so their dice, apart from other workers'.
	firstSitter = 1300
)

// acquireThrough is AcquireSeat or, without seats, Acquire.
func acquireThrough(ctx context.Context, leases leasedv1.LeaseServiceClient, seats int, request *leasedv1.AcquireRequest) (*leasedv1.Lease, error) {
	if seats == 0 {
		granted, err := leases.Acquire(ctx, request)
		return granted.GetLease(), err
	}
	granted, err := leases.AcquireSeat(ctx, &leasedv1.AcquireSeatRequest{Acquire: request, Seats: int32(seats)})
	return granted.GetLease(), err
}

// workInSeats runs the workers that compete for seats, until the context ends.
func (r *run) workInSeats(ctx context.Context, seed uint64) {
	var workers sync.WaitGroup
	for i := range sized(1, 3) * sitters {
		w := &worker{run: r, dice: newDice(seed, firstSitter+i), id: firstSitter + i, instance: i % len(r.instances)}
		workers.Go(func() {
			for pause(ctx, w.between(0, 100*time.Millisecond)) {
				name := fmt.Sprintf("seated-%d/%04d", i/sitters, r.now()/nameLife)
				switch choice := w.IntN(100); {
				case choice < 15:
					w.meddle(wire.SeatName(name, 1+w.IntN(mostSeats)))
				case choice < 20:
					w.call(history.Call{Kind: history.Purge, Name: name})
				default:
					w.sit(ctx, name)
				}
			}
		})
	}
	workers.Wait()
}

// sit mostly agrees with its rivals on the number of seats, which moves on every few seconds.
func (w *worker) sit(ctx context.Context, name string) {
	request := w.acquire(name, w.between(500*time.Millisecond, 3*time.Second), 0)
	numbers := []int{2, mostSeats, 2, 0}
	request.Seats = numbers[int(w.now()/(7*time.Second))%len(numbers)]
	if w.percent(5) {
		request.Seats = numbers[w.IntN(len(numbers))]
	}
	if w.percent(80) {
		request.Wait = w.between(100*time.Millisecond, 3*time.Second)
	}
	tenure := w.call(request)
	if tenure.Outcome != history.Done {
		return
	}
	tenure.Name = tenure.Lease()
	w.hold(ctx, tenure)
	w.call(history.Call{Kind: history.Get, Name: name})
	if w.percent(90) {
		w.race(tenure, w.under(tenure, history.Release))
	}
}

// shareSeats fills two seats, asks for one of three after a purge, and passes a seat to a waiter.
func (r *run) shareSeats(name string) {
	ask := func(seats int, wait time.Duration) history.Call {
		request := r.acquire(name, time.Minute, wait)
		request.Seats = seats
		return request
	}
	first := r.expect(history.Done, on(0, ask(2, 0)))
	r.expect(history.Done, on(1, ask(2, 0)))
	request := on(1, ask(2, time.Minute))
	served := r.launch(request)
	r.await("the waiter to be in the queue", func() bool {
		return slices.Contains(r.insist(history.Call{Kind: history.Get, Name: name}).Queue, request.Request)
	})
	first.Name = first.Lease()
	r.expect(history.Done, r.under(first, history.Release))
	served()
	r.expect(history.Done, history.Call{Kind: history.Purge, Name: name})
	r.insist(ask(3, 0))
}

func TestSeatsAreSharedWithinTheirNumber(t *testing.T) {
	t.Parallel()
	r := record(startCluster(oneMember(t)))
	r.shareSeats("shared")
	r.verify()
}

// It is slow only in that it builds a program of its own.
func TestSlowTheCheckerOfSeatsCatchesAPlantedBug(t *testing.T) {
	forgetful := overlay.Patch{File: "internal/store/seats.go", Old: "return true, err", New: "return false, err"}
	program := overlay.Build(t, "cmd/leased", []overlay.Patch{forgetful}, nil)
	r := record(startClusterOf(oneMember(t), program, program))
	r.shareSeats("shared")
	verdict := history.JudgeSeats(r.finish())[0]
	if len(verdict.Violations) == 0 {
		t.Fatalf("%s did not catch a purge that forgets the number of seats", verdict.Checker)
	}
	t.Log(verdict.Violations[0])
}
