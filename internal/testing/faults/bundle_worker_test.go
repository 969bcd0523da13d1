//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// firstKeeper is past every other worker's id.
	firstKeeper = 1600
	// bundledNames is how many leases two keepers and their rival share at a time.
	bundledNames = 6
)

// keeper is one life of a worker that keeps its tenures in a bundle.
type keeper struct {
	*worker
	// round is the last RenewBundle, and claimed are the grants that the next one lists.
	round   history.Call
	claimed []history.Call
}

// workInBundles runs the keepers and their rivals, until the context ends.
func (r *run) workInBundles(ctx context.Context, seed uint64) {
	var workers sync.WaitGroup
	for i := range sized(1, 3) * 3 {
		w := &worker{run: r, dice: newDice(seed, firstKeeper+i), id: firstKeeper + i, instance: i % len(r.instances)}
		name := func() string { return fmt.Sprintf("bundled-%d-%d/%04d", i/3, w.IntN(bundledNames), r.now()/nameLife) }
		workers.Go(func() {
			for pause(ctx, w.between(0, 100*time.Millisecond)) {
				switch {
				case i%3 > 0:
					w.keep(ctx, name)
				case w.percent(60):
					w.meddle(name())
				default:
					w.compete(ctx, name())
				}
			}
		})
	}
	workers.Wait()
}

// keep lives for some rounds, and then dies with whatever it holds.
func (w *worker) keep(ctx context.Context, name func() string) {
	ttl := w.between(time.Second, 3*time.Second).Round(time.Millisecond)
	k := &keeper{worker: w, round: history.Call{Kind: history.RenewBundle, Keeper: w.requestID(), TTL: ttl}}
	for rounds := w.IntN(50); rounds > 0 && pause(ctx, w.between(0, wire.RenewAfter(ttl))); rounds-- {
		if len(k.claimed) < 2 || w.percent(30) {
			tenure := w.call(w.acquire(name(), ttl, 100*time.Millisecond))
			if tenure.Outcome == history.Done {
				k.claimed = append(k.claimed, tenure)
			}
		}
		if len(k.claimed) > 1 {
			k.use(w.IntN(len(k.claimed)))
		}
		if len(k.claimed) > 0 {
			k.renew()
		}
	}
}

// use writes under one tenure or parts with it. A released one stays listed until a round names it.
func (k *keeper) use(index int) {
	tenure := k.claimed[index]
	switch choice := k.IntN(100); {
	case choice < 40:
		k.call(k.under(tenure, history.Write))
	case choice < 50:
		k.race(tenure, k.under(tenure, history.Release))
	case choice < 60:
		k.claimed = slices.Delete(k.claimed, index, index+1)
	}
}

// renew sends one round, and makes sure of each tenure that it names as ended.
func (k *keeper) renew() {
	k.round = k.call(listing(k.round, k.claimed...))
	for i, claim := range slices.Backward(k.round.Claims) {
		if claim.Outcome == history.Lost {
			k.read(k.claimed[i])
			k.call(k.under(k.claimed[i], history.Write))
			k.claimed = slices.Delete(k.claimed, i, i+1)
		}
	}
}

// listing is the round after another, with these tenures.
func listing(round history.Call, tenures ...history.Call) history.Call {
	round.Claims = nil
	for _, tenure := range tenures {
		round.Claims = append(round.Claims, history.Claim{Name: tenure.Name, Generation: tenure.Generation})
	}
	return round
}

// renewBundle is perform for a RenewBundle.
func renewBundle(ctx context.Context, leases leasedv1.LeaseServiceClient, call *history.Call) error {
	request := &leasedv1.RenewBundleRequest{Bundle: call.Bundle, Ttl: durationpb.New(call.TTL)}
	for _, claim := range call.Claims {
		request.Tenures = append(request.Tenures, &leasedv1.RenewRequest{Name: claim.Name, Generation: claim.Generation})
	}
	response, err := leases.RenewBundle(ctx, request)
	if err != nil {
		return err
	}
	exceptions := map[history.Claim]history.Outcome{}
	for _, tenure := range response.GetEnded() {
		exceptions[history.Claim{Name: tenure.GetName(), Generation: tenure.GetGeneration()}] = history.Lost
	}
	for _, tenure := range response.GetUnrenewed() {
		exceptions[history.Claim{Name: tenure.GetName(), Generation: tenure.GetGeneration()}] = history.Unknown
	}
	call.Bundle = response.GetBundle()
	// Earlier attempts have been recorded with the same slice.
	call.Claims = slices.Clone(call.Claims)
	for i, claim := range call.Claims {
		call.Claims[i].Outcome = exceptions[claim]
	}
	return nil
}

// leaveOut bundles two tenures, and renews one of them until the other has lapsed. A last round lists both.
func (r *run) leaveOut(name string, ttl time.Duration) {
	kept := r.expect(history.Done, r.acquire(name+"-kept", ttl, 0))
	left := r.expect(history.Done, r.acquire(name+"-left", ttl, 0))
	round := r.expect(history.Done, listing(history.Call{Kind: history.RenewBundle, Keeper: name, TTL: ttl}, kept, left))
	r.await("the tenure that is left out to lapse", func() bool {
		round = r.expect(history.Done, listing(round, kept))
		pause(r.t.Context(), wire.RenewAfter(ttl))
		return r.insist(r.under(left, history.Check)).Outcome == history.Lost
	})
	// A new bundle asks after each tenure. The old one would confirm nothing while the change stream is late.
	round.Bundle = ""
	r.expect(history.Done, listing(round, kept, left))
}
