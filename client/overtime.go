package client

import (
	"time"

	"github.com/leasedhq/leased/internal/endpoints"
)

// overtimeTurn is the longest turn of a renewal with overtime. After an outage the service
// waits 5 s for it, in which it may have to get past two instances that still do not answer.
const overtimeTurn = 1500 * time.Millisecond

// Overtime is for leasectl alone, which is why its argument's type is internal. It keeps
// the handle alive and renewing past its deadline. That is safe only for work that
// something else suspends by [Lease.Deadline], as `leasectl run --pause-for` does.
func Overtime(overtime endpoints.Overtime) LeaseOption {
	return func(s *leaseSettings) { s.overtime = overtime.Limit }
}

// endsAtLocked is when the lease's context ends unless a renewal succeeds.
func (l *Lease) endsAtLocked() time.Time { return l.grant.deadline().Add(l.settings.overtime) }
