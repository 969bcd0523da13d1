package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

// Each seat is judged as an ordinary lease, with the Acquires that won it. G7 counts the
// waiters of the whole name. This file has what holds only among the seats together.

// JudgeSeats runs the checkers of G13.
func JudgeSeats(history *History) []Verdict {
	return judge(history, []checker{{"G13 at most N", ofFamily(atMostN)}, {"G13 first come", ofFamily(firstCome)}})
}

// Lease is the name under which an Acquire's tenure is held.
func (c *Call) Lease() string {
	if c.Seat == 0 {
		return c.Name
	}
	return wire.SeatName(c.Name, c.Seat)
}

// Names lists, in order, every lease that a call may have touched.
func (h *History) Names() []string {
	names := map[string]bool{}
	for i := range h.Calls {
		call := &h.Calls[i]
		names[call.Name] = true
		for seat := 1; seat <= max(call.Seats, call.Seat); seat++ {
			names[wire.SeatName(call.Name, seat)] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

type seatRequest struct{ name, request string }

// seatsWon is the seat that the service's history gives each request.
func seatsWon(history *History) map[seatRequest]string {
	won := map[seatRequest]string{}
	for _, lease := range slices.Sorted(maps.Keys(history.Tenures)) {
		if name, seat := wire.SplitSeat(lease); seat != 0 {
			for _, t := range history.Tenures[lease] {
				won[seatRequest{name, t.Request}] = lease
			}
		}
	}
	return won
}

// filedUnder is the lease whose checkers judge a call. A request that won no seat stays with its name.
func (c *Call) filedUnder(won map[seatRequest]string) string {
	if c.Seats == 0 || c.Seat != 0 {
		return c.Lease()
	}
	return cmp.Or(won[seatRequest{c.Name, c.Request}], c.Name)
}

// family is a name and its seats.
type family struct {
	members []*lease
	grants  []grant
}

// grant is a tenure, and the lease that it is of.
type grant struct {
	*tenure
	lease *lease
	// notBefore is the earliest that it can have begun, and surelyUntil the earliest that it can have ended.
	notBefore, surelyUntil time.Duration
}

func indexFamilies(leases []*lease) {
	families := map[string]*family{}
	for _, l := range leases {
		if name, seat := wire.SplitSeat(l.name); seat != 0 {
			families[name] = &family{}
		}
	}
	for _, l := range leases {
		name, _ := wire.SplitSeat(l.name)
		l.family = families[name]
		if l.family != nil {
			l.family.add(l)
		}
	}
}

func (y *family) add(l *lease) {
	y.members = append(y.members, l)
	var free time.Duration
	for _, t := range l.tenures {
		if t.request == nil {
			continue // G6 reports it.
		}
		until := min(t.released, t.revoked, t.trusted+l.history.shortest(t.request.TTL))
		y.grants = append(y.grants, grant{tenure: t, lease: l, notBefore: max(free, t.request.Sent), surelyUntil: until})
		free = until
	}
}

// sharingQueue is the leases whose Acquires wait in one queue with this one's.
func (l *lease) sharingQueue() []*lease {
	if l.family == nil {
		return []*lease{l}
	}
	return l.family.members
}

// ofFamily runs a checker once for each family.
func ofFamily(check func(*family, *findings)) func(*lease, *findings) {
	return func(l *lease, f *findings) {
		if l.family != nil && l == l.family.members[0] {
			check(l.family, f)
		}
	}
}

// atMostN holds each request to one seat of those that it asked for, and tenures that
// overlap to one number. With G1 for each seat, no more than that number hold at once.
func atMostN(y *family, f *findings) {
	won := map[string]string{}
	for _, g := range y.grants {
		seats := g.request.Seats
		_, seat := wire.SplitSeat(g.lease.name)
		f.require(seat <= seats && (seat == 0) == (seats == 0), "%v asked for one of %d seats, and got %s", g.request, seats, g.lease.name)
		f.require(won[g.Request] == "", "%v got both %s and %s", g.request, won[g.Request], g.lease.name)
		won[g.Request] = g.lease.name
		for _, other := range y.grants {
			if other.lease != g.lease && other.began <= g.began && g.began < other.surelyUntil {
				f.require(other.request.Seats == seats, "%s was granted as one of %d seats by %v, while %s was held as one of %d",
					g.lease.name, seats, g.began, other.lease.name, other.request.Seats)
			}
		}
	}
}

// firstCome is G8 over all the seats: a waiter on a healthy instance is not overtaken,
// on any of them, by a request sent after it was seen in the queue.
func firstCome(y *family, f *findings) {
	seen := map[string]time.Duration{}
	for _, l := range y.members {
		for _, call := range l.calls {
			for _, request := range call.Queue {
				seen[request] = min(cmp.Or(seen[request], never), call.Answered)
			}
		}
	}
	for _, l := range y.members {
		for _, waiter := range l.calls {
			queued, known := seen[waiter.Request]
			if !known || waiter != l.first(waiter.Request) || !l.healthy(waiter) {
				continue
			}
			waitedUntil := y.waitedUntil(l, waiter)
			overtaken := slices.ContainsFunc(y.grants, func(g grant) bool {
				sameSeat := g.lease == l && waiter.Outcome == Done && g.Generation < waiter.Generation
				return g.request.Sent > queued && (sameSeat || g.began < waitedUntil)
			})
			f.require(!overtaken, "%v was in the queue at %v, but a later request was served first", waiter, queued)
		}
	}
}

// waitedUntil is the earliest that a waiter can have left the queue.
func (y *family) waitedUntil(l *lease, waiter *Call) time.Duration {
	if waiter.Outcome == Held {
		return waiter.Sent + l.history.shortest(waiter.Wait)
	}
	for _, g := range y.grants {
		if waiter.Outcome == Done && g.Request == waiter.Request {
			return g.notBefore
		}
	}
	return 0
}
