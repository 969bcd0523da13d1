package client

import (
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// Seats lets up to count callers, at most 1,000, hold the name at once. They share one
// queue, and each is granted a seat: an ordinary lease, NAME#seat-NUMBER, with generations
// of its own. The handle is the seat's, so give other systems [Lease.Name] with the generation.
//
// While the name is in use, a caller with another count gets [ErrSeatsDiffer]. One seat
// is a plain lease. More need `leased upgrade`, and cannot be combined with [JobKey],
// [OncePer], [Slot], [RequestID] or [Also].
func Seats(count int) LeaseOption { return func(s *leaseSettings) { s.seats = count } }

// Seat is the number, from 1, of the seat that the tenure has. It is zero for a plain lease, and so for Seats(1).
func (l *Lease) Seat() int { return l.seat }

func (s *leaseSettings) checkSeats() error {
	switch {
	case s.seats < 0 || s.seats > wire.MaxSeats:
		return wire.InvalidField("seats", "must be from 1 to %d, not %d", wire.MaxSeats, s.seats)
	case s.seats <= 1:
		return nil
	case s.jobKey != "" || s.slot != nil:
		return wire.InvalidField("seats", "cannot be combined with a job key, a period or a slot: a job runs in one place")
	case s.requestID != "":
		return wire.InvalidField("seats", "cannot be combined with a request id: a restarted process queues for a seat like any other")
	case len(s.also) > 0:
		return wire.InvalidField("seats", "cannot be combined with other leases")
	default:
		return nil
	}
}

// subject says which lease answered the request for name.
func (s *leaseSettings) subject(name string, granted *leasedv1.Lease) subject {
	if s.seats <= 1 {
		return subject{asked: name, name: name}
	}
	return subject{asked: name, name: granted.GetName(), seat: int(granted.GetSeat())}
}
