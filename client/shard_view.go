package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	shardInfix = "/shards/"
	// A worker shows that it is alive by holding a seat. Seats are numbered, and
	// the lowest free one is reused, so that restarts leave no names behind.
	seatInfix = "/workers/"

	// maxAcquiring bounds a worker's requests in flight. It fills a group commit, and
	// leaves few to collide with other workers'.
	maxAcquiring = 32
)

// groupLease is what a worker knows of one shard or seat.
type groupLease struct {
	name  string
	index int
	seat  bool
	// generation is that of whoever holds it, and zero while it is free.
	generation           int64
	disabled             bool
	freeSince, notBefore time.Time
	// mine is set from this worker's request until its release.
	mine *claim
}

type claim struct {
	stop context.CancelCauseFunc
	// lease is nil until it is granted.
	lease    *Lease
	draining bool
}

func (g *groupLease) available(now time.Time) bool {
	return g.mine == nil && g.generation == 0 && !g.disabled && !now.Before(g.notBefore)
}

// forget clears what a snapshot will say again.
func (g *groupLease) forget() {
	g.generation = 0
	g.disabled = false
}

// groupView is one worker's picture of its group, built from a watch. It does no I/O.
type groupView struct {
	group string
	// maxFreeTime is how long a shard may stay free before any worker takes it. The
	// worker that is short of one may be banned from it, or still hung in it.
	maxFreeTime time.Duration
	// complete is false during a snapshot.
	complete bool
	// shards is by index, and order is the same in this worker's random order.
	shards, order []*groupLease
	seats         map[int]*groupLease
}

func newGroupView(group string, count int, maxFreeTime time.Duration) *groupView {
	v := &groupView{group: group, maxFreeTime: maxFreeTime, seats: map[int]*groupLease{}}
	for index := range count {
		v.shards = append(v.shards, &groupLease{name: group + shardInfix + strconv.Itoa(index), index: index})
	}
	v.order = slices.Clone(v.shards)
	rand.Shuffle(count, func(i, j int) { v.order[i], v.order[j] = v.order[j], v.order[i] })
	return v
}

func (v *groupView) seat(index int) *groupLease {
	if v.seats[index] == nil {
		v.seats[index] = &groupLease{name: v.group + seatInfix + strconv.Itoa(index), index: index, seat: true}
	}
	return v.seats[index]
}

// find returns nil for any other name under the group's prefix.
func (v *groupView) find(name string) *groupLease {
	cut := strings.LastIndexByte(name, '/') + 1
	index, err := strconv.Atoi(name[cut:])
	switch {
	case err != nil || index < 0 || strconv.Itoa(index) != name[cut:]:
		return nil
	case name[:cut] == v.group+seatInfix:
		return v.seat(index)
	case name[:cut] == v.group+shardInfix && index < len(v.shards):
		return v.shards[index]
	default:
		return nil
	}
}

func (v *groupView) apply(event *leasedv1.WatchResponse, now time.Time) {
	switch event.GetType() {
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN:
		v.complete = false
		for _, shard := range v.shards {
			shard.forget()
		}
		for _, seat := range v.seats {
			seat.forget()
		}
	case leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END:
		v.complete = true
		v.resetFreeTimes(now)
	default:
		state := event.GetState()
		if changed := v.find(state.GetName()); changed != nil {
			changed.generation = state.GetLease().GetGeneration()
			changed.disabled = state.GetDisabled()
			changed.freeSince = now
			changed.notBefore = time.Time{}
		}
	}
}

// resetFreeTimes counts each shard's free time afresh, after a time in which nobody could take a shard.
func (v *groupView) resetFreeTimes(now time.Time) {
	for _, shard := range v.shards {
		shard.freeSince = now
	}
}

type shardPlan struct {
	take, shed []*groupLease
	status     Status
}

// plan says what to take and what to give up. Workers need not agree on who gets
// which shard, only on how many: each sheds what it has over its quota, and takes
// free shards up to it.
func (v *groupView) plan(now time.Time) (plan shardPlan) {
	if !v.complete {
		return plan
	}
	quota, seated := v.quota()
	if !seated {
		plan.take = v.freeSeat(now)
		return plan
	}

	var held []*groupLease
	acquiring := 0
	for _, shard := range v.shards {
		switch claim := shard.mine; {
		case claim == nil || claim.draining:
		case claim.lease == nil:
			acquiring++
		case claim.lease.ctx.Err() == nil:
			held = append(held, shard)
		}
	}
	for _, shard := range v.order {
		if acquiring >= maxAcquiring {
			break
		}
		if shard.available(now) && (len(held)+acquiring < quota || now.Sub(shard.freeSince) > v.maxFreeTime) {
			plan.take = append(plan.take, shard)
			acquiring++
		}
	}
	// Shedding the oldest, and never the last, keeps a shard that was just taken
	// beyond the quota. A last shard cannot make the spread uneven.
	if excess := len(held) - max(quota, 1); excess > 0 {
		slices.SortFunc(held, func(a, b *groupLease) int { return a.mine.lease.granted.Compare(b.mine.lease.granted) })
		plan.shed = held[:excess]
	}
	if len(held) > 0 {
		plan.status = Leading
	} else if acquiring == 0 {
		plan.status = Standby
	}
	return plan
}

// quota is this worker's share, once the watch has shown it in its seat. The lowest
// seats get the remainder, so no quota rises at a join or falls at a departure.
func (v *groupView) quota() (quota int, seated bool) {
	own := v.ownSeat()
	if own == nil || own.mine.lease == nil || own.mine.lease.generation != own.generation {
		return 0, false
	}
	var workers, rank int
	for _, seat := range v.seats {
		if seat.generation != 0 {
			workers++
			if seat.index < own.index {
				rank++
			}
		}
	}
	return (len(v.shards) - rank + workers - 1) / workers, true
}

func (v *groupView) ownSeat() *groupLease {
	for _, seat := range v.seats {
		if seat.mine != nil {
			return seat
		}
	}
	return nil
}

// freeSeat returns the seat to ask for, unless this worker has or awaits one.
func (v *groupView) freeSeat(now time.Time) []*groupLease {
	if v.ownSeat() != nil {
		return nil
	}
	for index := 0; ; index++ {
		seat := v.seat(index)
		if seat.available(now) {
			return []*groupLease{seat}
		}
		if seat.generation == 0 && !seat.disabled {
			// It was refused a moment ago. Moving on would walk up the numbers for as
			// long as the service refuses everything.
			return nil
		}
	}
}
