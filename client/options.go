package client

import (
	"cmp"
	"math"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// Forever is a [Wait] that only the context ends.
const Forever time.Duration = math.MaxInt64

// LeaseOption configures [Client.Acquire], [Client.Lead] or [Client.Shard].
type LeaseOption func(*leaseSettings)

type leaseSettings struct {
	holder, value, jobKey, requestID string
	ttl, wait, lockDelay             time.Duration
	guard, watchdog                  time.Duration
	onStatus                         func(Status, error)
	oncePer                          *oncePer
	slot                             *leasedv1.Slot
	seats                            int
	also                             []string
	// notBefore is the start of the period that oncePer chose.
	notBefore time.Time
	// overtime is zero for every caller but leasectl.
	overtime time.Duration
	// sitOutBans makes a ban part of the wait.
	sitOutBans bool
}

// Holder labels this process for people. The default is HOST:PID. It proves
// nothing: two processes with one label compete.
func Holder(label string) LeaseOption { return func(s *leaseSettings) { s.holder = label } }

// TTL is how long the service waits for a renewal: from 500 ms to 24 h, and 30 s
// by default. A shorter one replaces a dead holder sooner, and makes a live one
// lose its lease in a shorter outage.
func TTL(ttl time.Duration) LeaseOption { return func(s *leaseSettings) { s.ttl = ttl } }

// Wait is how long to stand in the lease's queue before failing with [ErrHeld].
// Zero tries once and is the default of Acquire; Lead's default is [Forever].
// Outages of the service during the wait are sat out.
func Wait(wait time.Duration) LeaseOption { return func(s *leaseSettings) { s.wait = wait } }

// Value is what the holder advertises to [Client.Follow], such as its address.
// It is at most 4 KiB, and ends with the tenure.
func Value(value string) LeaseOption { return func(s *leaseSettings) { s.value = value } }

// LockDelay keeps the lease free this much longer, at most 1 minute, after a
// tenure that was not released. It gives unfenced requests time to die out.
func LockDelay(delay time.Duration) LeaseOption {
	return func(s *leaseSettings) { s.lockDelay = delay }
}

// JobKey names one run of a job, such as its date. Once that run is completed,
// asking for the lease with the same key fails with [ErrJobCompleted].
func JobKey(key string) LeaseOption { return func(s *leaseSettings) { s.jobKey = key } }

// RequestID replaces the random id of the first request for the lease, so that a
// restarted process need not wait for its old tenure to lapse. It takes over the
// old process's place in the queue, or ends its tenure and is granted a new
// generation at once. The old process, which may only be paused, cannot write from
// then on, but learns of the loss only at its next renewal or write.
//
// Within one [Client] the same id gives the same tenure, so a cancelled request
// with this id is not handed back; its grant lapses after the TTL.
func RequestID(id string) LeaseOption { return func(s *leaseSettings) { s.requestID = id } }

// Guard is how long before the TTL runs out the lease's context ends, when
// renewals fail. It covers clock-rate drift and the time that the work takes to
// stop. The default is a tenth of the TTL, and the most is half.
func Guard(guard time.Duration) LeaseOption { return func(s *leaseSettings) { s.guard = guard } }

// Watchdog gives the lease up when the work hangs. After this long with neither
// a successful write nor a call of [Lease.Progress], the lease's context ends with
// [ErrStalled] and renewals stop, so that the lease lapses within its TTL.
func Watchdog(limit time.Duration) LeaseOption {
	return func(s *leaseSettings) { s.watchdog = limit }
}

// OnStatus reports each change of [Status] while the lease is asked for. The error
// is set with [Unreachable] and [Disabled], and says why. Calls for one lease
// never overlap, and hold up the request until they return.
func OnStatus(report func(Status, error)) LeaseOption {
	return func(s *leaseSettings) { s.onStatus = report }
}

func (c *Client) settings(name string, wait time.Duration, options []LeaseOption) (*leaseSettings, error) {
	s := &leaseSettings{holder: c.holder, ttl: wire.DefaultTTL, wait: wait}
	for _, option := range options {
		option(s)
	}
	err := cmp.Or(
		wire.CheckName(name),
		s.choosePeriod(),
		s.checkSeats(),
		wire.CheckAlso(name, s.also),
		wire.CheckLabel("holder", s.holder),
		wire.CheckLabel("job_key", s.jobKey),
		wire.CheckLabel("request_id", s.requestID),
		wire.CheckValue(s.value),
		wire.CheckTTL(s.ttl),
		wire.CheckLockDelay(s.lockDelay),
		wire.CheckRange("guard", s.guard, 0, s.ttl/2),
		checkNotNegative("wait", s.wait),
		checkNotNegative("watchdog", s.watchdog),
	)
	return s, translate(err)
}

func checkNotNegative(field string, duration time.Duration) error {
	if duration < 0 {
		return wire.InvalidField(field, "must not be negative, but is %v", duration)
	}
	return nil
}
