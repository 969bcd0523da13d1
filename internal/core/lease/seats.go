package lease

import (
	"strconv"
	"strings"
	"time"
)

// A name with seats has their queue and their number, and stays Free. Each seat is an
// ordinary lease, which is renewed and ended by itself. Only its grant goes through the
// name, and always changes the name's document too. So a transaction that has seen a
// seat free, and swaps the name, knows that the seat is free still.

const (
	// MaxSeats bounds what one command may have to read.
	MaxSeats = 1000
	// SeatMark stands between a name and the number of one of its seats.
	SeatMark = "#seat-"
)

// SeatName is the name of the lease that is a name's seat. Seats count from 1.
func SeatName(name string, seat int32) string { return name + SeatMark + strconv.Itoa(int(seat)) }

// SplitSeat is the inverse of SeatName. For any other name it returns that name and zero.
func SplitSeat(lease string) (name string, seat int32) {
	mark := strings.LastIndex(lease, SeatMark)
	if mark <= 0 {
		return lease, 0
	}
	number, err := strconv.ParseInt(lease[mark+len(SeatMark):], 10, 32)
	if err != nil || number < 1 || number > MaxSeats || SeatName(lease[:mark], int32(number)) != lease {
		return lease, 0
	}
	return lease[:mark], int32(number)
}

// SeatNames lists the seats in force, in order.
func (s *State) SeatNames() []string {
	var names []string
	for seat := int32(1); seat <= s.Seats; seat++ {
		names = append(names, SeatName(s.Name, seat))
	}
	return names
}

// Grantable reports whether a tenure could start now, for whoever is next.
func (s *State) Grantable() bool { return s.Phase == Free && !s.Disabled }

// Offer is the state's, unless no seat is thought to be free.
func (c *Change) Offer() (Waiter, bool) {
	waiter, offered := c.State.Offer()
	if !offered || c.State.Seats == 0 {
		return waiter, offered
	}
	for number := int32(1); number <= c.State.Seats; number++ {
		if c.Others.SeatTaken(c.State.Name, number) {
			continue
		}
		if seat := c.links[SeatName(c.State.Name, number)]; seat == nil || seat.State.Grantable() {
			return waiter, true
		}
	}
	return Waiter{}, false
}

func (c *Change) seat(number int32) *Change { return c.link(SeatName(c.State.Name, number)) }

// seats leaves out those that have yet to be read.
func (c *Change) seats(count int32) []*Change {
	var seats []*Change
	for number := int32(1); number <= count; number++ {
		if seat := c.seat(number); seat != nil {
			seats = append(seats, seat)
		}
	}
	return seats
}

// queueOwner is the lease in whose queue the latest tenure's successors wait. It is
// nil if that has yet to be read.
func (c *Change) queueOwner() *Change {
	if c.State.Tenure.Seat == 0 {
		return c
	}
	name, _ := SplitSeat(c.State.Name)
	owner := c.link(name)
	if owner != nil && owner.State.Seats == 0 {
		return c
	}
	return owner
}

// seatsBarred refuses a request for another number of seats than is in use, and a request
// for a seat by its own name, which would pass the queue.
func (a Acquire) seatsBarred(c *Change) *Refusal {
	if name, seat := SplitSeat(c.State.Name); seat != 0 {
		if owner := c.link(name); owner != nil && owner.State.Seats > 0 {
			return &Refusal{Cause: CauseIsSeat, Seats: owner.State.Seats}
		}
	}
	if a.Seats != c.State.Seats && c.inUse() {
		return &Refusal{Cause: CauseSeatsDiffer, Seats: max(c.State.Seats, 1)}
	}
	return nil
}

func (c *Change) inUse() bool {
	if c.State.Phase != Free || c.State.Waiting() > 0 {
		return true
	}
	// One taken seat is proof enough, and spares reading them all.
	for number := int32(1); number <= c.State.Seats; number++ {
		if c.Others.SeatTaken(c.State.Name, number) {
			if seat := c.seat(number); seat == nil || seat.State.Phase != Free {
				return true
			}
		}
	}
	for _, seat := range c.seats(c.State.Seats) {
		if seat.State.Phase != Free {
			return true
		}
	}
	return false
}

// takeSeat is for a request whose turn it is.
func (a Acquire) takeSeat(c *Change, place int) Outcome {
	seat := c.likelySeat(a.Seats)
	if seat == nil && a.Wait {
		// If the guess was wrong, the instance soon hears so, and applies the request again.
		return a.enqueue(c, place)
	}
	c.dequeue(place)
	if seat == nil && len(c.Unread) > 0 {
		return Outcome{}
	}
	if seat == nil {
		seats := c.seats(a.Seats)
		seat = firstGrantable(seats)
		if seat == nil {
			return a.record(c, Outcome{Refusal: c.full(seats)})
		}
	}
	if refusal := a.banned(seat); refusal != nil {
		return a.record(c, Outcome{Refusal: refusal})
	}
	c.revise().Seats = a.Seats
	_, a.seat = SplitSeat(seat.State.Name)
	return a.record(c, Outcome{Tenure: a.grant(seat)})
}

// likelySeat finds a free seat among those thought to be free. Each time that it must ask
// for more to be read it doubles their number, so that many grants take few reads.
func (c *Change) likelySeat(count int32) *Change {
	read, unread := 0, 0
	for number := int32(1); number <= count && unread <= read; number++ {
		if c.Others.SeatTaken(c.State.Name, number) {
			continue
		}
		switch seat := c.seat(number); {
		case seat == nil:
			unread++
		case seat.State.Grantable():
			return seat
		default:
			read++
		}
	}
	return nil
}

func firstGrantable(seats []*Change) *Change {
	for _, seat := range seats {
		if seat.State.Grantable() {
			return seat
		}
	}
	return nil
}

// full refuses a request that found none of the seats free. Its TimeLeft is the shortest.
func (c *Change) full(seats []*Change) *Refusal {
	refusal := &Refusal{Cause: CauseDisabled, Reason: "each of its seats is disabled"}
	for _, seat := range seats {
		if !seat.State.Disabled && (refusal.Cause != CauseHeld || seat.timeLeft() < refusal.TimeLeft) {
			refusal = &Refusal{Cause: CauseHeld, Seats: int32(len(seats)), TimeLeft: seat.timeLeft(), Waiters: c.State.Waiting()}
		}
	}
	return refusal
}

// SeatState is one seat in the answer to ReadSeats.
type SeatState struct {
	State    *State
	TimeLeft time.Duration
}

// ReadSeats is Read with those of the name's seats that are taken, disabled or have a ban.
type ReadSeats struct{}

func (ReadSeats) apply(c *Change) Outcome {
	outcome := Read{}.apply(c)
	for _, seat := range c.seats(c.State.Seats) {
		if !seat.State.Grantable() || len(seat.State.BansAt(c.Now)) > 0 {
			read := Read{}.apply(seat)
			outcome.Seats = append(outcome.Seats, SeatState{State: read.State, TimeLeft: read.TimeLeft})
		}
	}
	return outcome
}
