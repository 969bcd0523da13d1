package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// bundledNames is how many leases a group of keepers and their rivals use at a time.
const bundledNames = 5

// keeper is one life of a client that keeps its tenures in a bundle.
type keeper struct {
	*client
	id, bundle string
	ttl        time.Duration
	// claimed are the grants that its next round lists.
	claimed []history.Call
}

func (c *client) bundledName() string { return fmt.Sprint(c.name(), "/", c.random.IntN(bundledNames)) }

func (c *client) contendWithKeepers() { c.contendFor(c.bundledName()) }

func (c *client) operateOnKeepers() { c.operateOn(c.bundledName()) }

// keep lives for some rounds, and then dies with whatever it holds.
func (c *client) keep() {
	k := &keeper{client: c, id: c.requestID(), ttl: pick(c.world, wire.MinTTL, wire.MinTTL, time.Second, 2*time.Second, 4*time.Second)}
	for rounds := c.random.IntN(50); rounds > 0 && c.running(); rounds-- {
		if len(k.claimed) < 2 || c.chance(3) {
			k.add()
		}
		if len(k.claimed) > 1 {
			k.meddle(c.random.IntN(len(k.claimed)))
		}
		if c.chance(10) {
			c.instance = c.anyInstance()
		}
		k.renew(k.claimed)
		if c.chance(60) {
			// The next round races the bundle's end.
			c.outside.Pause(k.ttl + c.between(-10*time.Millisecond, 10*time.Millisecond))
		} else {
			c.pause(min(2*wire.RenewAfter(k.ttl), 400*time.Millisecond))
		}
	}
	c.pause(k.ttl)
}

func (k *keeper) add() {
	r := k.acquire(k.ttl, pick(k.world, 0, 100*time.Millisecond))
	r.Name = k.bundledName()
	if k.chance(5) {
		r.LockDelay = k.between(0, 500*time.Millisecond)
	}
	if k.chance(20) {
		r.TTL += time.Second // It cannot join.
	}
	tenure := k.do(r)
	if tenure.Outcome == history.Done {
		k.claimed = append(k.claimed, tenure)
	}
}

// meddle uses one tenure or parts with it.
func (k *keeper) meddle(index int) {
	tenure := k.claimed[index]
	others := slices.Delete(slices.Clone(k.claimed), index, index+1)
	switch way := k.random.IntN(30); {
	case way < 8:
		k.do(k.under(tenure, pick(k.world, history.Write, history.Write, history.Renew)))
	case way < 10:
		k.claimed = others
		k.leave(tenure)
	case way < 13:
		// Rounds go on listing a released tenure, on instances that may not have heard.
		all := k.claimed
		k.do(k.under(tenure, history.Release))
		k.everywhere(func() { k.renew(all) })
	case way < 15:
		k.claimed = others
	case way < 17:
		// The tenures move to a new bundle, and other instances may read one before they hear of that.
		k.bundle = ""
		k.renew(k.claimed)
		k.everywhere(func() { k.do(k.under(tenure, history.Check)) })
	}
}

func (k *keeper) everywhere(call func()) {
	home := k.instance
	for _, index := range k.random.Perm(len(k.instances)) {
		k.instance = index
		call()
	}
	k.instance = home
}

// bundlePair starts a keeper with two new leases in its bundle. It is nil if a grant fails.
func (c *client) bundlePair(ttl time.Duration) *keeper {
	k := &keeper{client: c, id: c.requestID(), ttl: ttl}
	for i := range 2 {
		r := c.acquire(ttl, 0)
		r.Name = fmt.Sprint(c.group, "/", k.id, "/", i)
		tenure := c.do(r)
		if tenure.Outcome != history.Done {
			return nil
		}
		k.claimed = append(k.claimed, tenure)
	}
	k.renew(k.claimed)
	return k
}

// waver leaves a tenure out, usually lists it again on another instance while it may still be leaving, and dies.
func (c *client) waver() {
	k := c.bundlePair(3 * time.Second)
	if k == nil {
		return
	}
	both := k.claimed
	c.instance = c.anyInstance()
	k.renew(both[:1])
	c.pause(300 * time.Millisecond)
	c.instance = c.anyInstance()
	k.renew(pick(c.world, both, both, both, both[:1]))
}

// listReleased has a TTL long enough for its rounds to wait until a late stream catches up.
func (c *client) listReleased() {
	k := c.bundlePair(12 * time.Second)
	if k == nil {
		return
	}
	both := k.claimed
	c.pause(time.Second)
	k.renew(both)
	c.do(c.under(both[0], history.Release))
	k.everywhere(func() { k.renew(both) })
	c.do(c.under(both[1], history.Release))
}

// showAround has every instance read a tenure, perhaps before it hears of the bundle that then keeps it for two TTLs.
func (c *client) showAround() {
	c.pause(100 * time.Millisecond)
	k := c.bundlePair(wire.MinTTL)
	if k == nil {
		return
	}
	for _, tenure := range k.claimed {
		k.everywhere(func() { c.do(c.under(tenure, history.Check)) })
	}
	for range 6 {
		c.outside.Pause(k.ttl / 3)
		k.renew(k.claimed)
	}
}

// renew sends one round, and makes sure of each tenure that it names as ended.
func (k *keeper) renew(tenures []history.Call) {
	if len(tenures) == 0 {
		return
	}
	r := request{Call: history.Call{Kind: history.RenewBundle, Keeper: k.id, Bundle: k.bundle, TTL: k.ttl}}
	for _, tenure := range tenures {
		r.Claims = append(r.Claims, history.Claim{Name: tenure.Name, Generation: tenure.Generation})
	}
	round := k.do(r)
	k.bundle = round.Bundle
	for i, claim := range round.Claims {
		if claim.Outcome == history.Lost {
			k.read(claim.Name)
			k.do(k.under(tenures[i], pick(k.world, history.Check, history.Write)))
			k.claimed = slices.DeleteFunc(slices.Clone(k.claimed), func(other history.Call) bool { return other.Request == tenures[i].Request })
		}
	}
}

// serveBundle is serve for a RenewBundle.
func (w *world) serveBundle(s *server, call history.Call, reply func(history.Call)) (abandon func()) {
	w.serial++
	renewal := &instance.BundleRenewal{Bundle: call.Bundle, Spare: fmt.Sprint(lease.BundleMark, w.serial), TTL: call.TTL}
	for _, claim := range call.Claims {
		renewal.Claims = append(renewal.Claims, instance.Claim{Name: claim.Name, Renew: lease.Renew{Generation: claim.Generation}})
	}
	return s.coordinator.SubmitBundleRenewal(renewal, func(answer coordinator.Answer) {
		round := answered(call, &answer.Answer)
		if round.Outcome == history.Done {
			round.Bundle = renewal.Bundle
			round.Claims = answeredClaims(renewal)
		}
		reply(round)
	})
}

func answeredClaims(renewal *instance.BundleRenewal) (claims []history.Claim) {
	for _, claim := range renewal.Claims {
		outcome := history.Done
		if claim.Err != nil {
			outcome = history.Unknown
		} else if claim.Outcome != nil && claim.Outcome.Refusal != nil {
			outcome = outcomeOf(claim.Outcome.Refusal.Cause)
		}
		claims = append(claims, history.Claim{Name: claim.Name, Generation: claim.Generation, Outcome: outcome})
	}
	return claims
}
