// Package lease holds the rules: what each command does to one lease.
//
// A [Change] starts from a stored [State], applies commands in order, and ends
// with the next state and everything that must be stored with it. The package
// does no I/O and reads no clock. Its outcomes mean nothing until the change has
// been committed against the state that it started from.
package lease

import (
	"cmp"
	"slices"
	"time"
)

// Phase says whether a lease can be granted.
type Phase string

const (
	// Free has no tenure and nothing to wait for.
	Free Phase = "free"
	// Held has a current tenure.
	Held Phase = "held"
	// Stopping follows a revoke or an at-most, until the old holder releases or its TTL passes.
	Stopping Phase = "stopping"
	// Delayed is the lock delay after a tenure that was not released.
	Delayed Phase = "delayed"
	// Reserved is what is left of the last tenure's at-least, after any other wait.
	Reserved Phase = "reserved"
)

// EndReason says why a tenure ended. It is empty while the tenure lasts.
type EndReason string

// The ways in which a tenure ends.
const (
	Released EndReason = "released"
	Expired  EndReason = "expired"
	Revoked  EndReason = "revoked"
)

// State is all that is stored about one name. Its slices are shared between
// copies, so only a Change, which clones them, may alter them.
type State struct {
	Name string
	// Generation is the highest so far. A new lease starts at the purge floor.
	Generation int64
	// Revision counts every change but plain renewals.
	Revision int64
	// Renewals counts the changes that renewed. Expiry is timed on it, and not on
	// Revision, which waiters also move.
	Renewals int64
	// Stamp is drawn by the store for each revision. It is zero until stored.
	Stamp int64

	Phase Phase
	// Tenure is the current tenure or, if there is none, the last one.
	Tenure  Tenure
	Silence Silence
	// Bundle is the one that the tenure last joined. See InBundle.
	Bundle string
	Queue  []Waiter
	// Seats is the number in force, or zero for a plain lease.
	Seats int32

	Disabled       bool
	DisabledReason string
	Bans           []Ban

	// Schedule is nil unless the name runs in slots.
	Schedule *Schedule

	// FenceOpen says that the tenure has fence documents, which its end must delete.
	FenceOpen bool
	// Drains rises each time that an ender asks the tenure's writes to hold back.
	Drains int64

	ChangedAt time.Time
}

// Tenure is one grant. Its times are for people; no rule reads them.
type Tenure struct {
	Generation int64
	Holder     string
	Value      string
	JobKey     string
	Principal  string
	Peer       string
	TTL        time.Duration
	LockDelay  time.Duration
	AcquiredAt time.Time
	RenewedAt  time.Time
	// Slot is nil unless this is a try of one. Try counts them from 1.
	Slot *Slot
	Try  int32
	// Seat is its number, if it was granted as a seat.
	Seat int32
	// StopRequest is nil unless an operator has asked for a handover.
	StopRequest *StopRequest
	// Bounds is nil unless it was granted with them.
	Bounds *Bounds

	EndReason    EndReason
	EndedAt      time.Time
	EndedBy      string
	RevokeReason string
	JobCompleted bool
	// Overran says that it expired at its at-most.
	Overran bool
	// Report is nil unless the holder has given one.
	Report *Report
}

// Duration is how long a tenure that has ended lasted. It goes by the stored times, in
// milliseconds, which two instances' clocks may have given.
func (t Tenure) Duration() time.Duration {
	return time.Duration(max(t.EndedAt.UnixMilli()-t.AcquiredAt.UnixMilli(), 0)) * time.Millisecond
}

// Silence is how long an instance has seen Renewals stand still. It lets an
// instance that has just started go on counting where another stopped.
type Silence struct {
	Renewals int64
	Duration time.Duration
}

// Waiter is a place in the queue. It is small because every instance mirrors the
// whole queue: the rest of the request stays with the waiter's instance.
type Waiter struct {
	Key      string
	Digest   []byte
	Holder   string
	Instance string
	Since    time.Time
	// LeftAt is the revision at which the caller went away, or zero. The place is
	// kept for a retry, but skipped.
	LeftAt int64
	// Rank says where the store keeps the place. No rule reads it.
	Rank int64
}

// Present reports whether a caller is thought to be waiting in this place.
func (w Waiter) Present() bool { return w.LeftAt == 0 }

// Ban keeps a holder label out until a wall-clock time.
type Ban struct {
	Holder string
	Reason string
	Until  time.Time
}

// BansAt returns the bans in force, in a slice of their own.
func (s *State) BansAt(now time.Time) []Ban {
	return slices.DeleteFunc(slices.Clone(s.Bans), func(ban Ban) bool { return !ban.Until.After(now) })
}

// Unused is the state of a name that has no document.
func Unused(name string, floor int64) State {
	return State{Name: name, Generation: floor, Phase: Free}
}

// Current reports whether generation names the current tenure.
func (s *State) Current(generation int64) bool {
	return s.Phase == Held && s.Tenure.Generation == generation
}

// Idle reports whether the lease has nothing to time and nobody to serve.
func (s *State) Idle() bool { return s.Phase == Free && len(s.Queue) == 0 }

// Next is the first waiter that is present.
func (s *State) Next() (Waiter, bool) {
	for _, waiter := range s.Queue {
		if waiter.Present() {
			return waiter, true
		}
	}
	return Waiter{}, false
}

// Offer is the waiter that may claim the lease now.
func (s *State) Offer() (Waiter, bool) {
	if !s.Grantable() {
		return Waiter{}, false
	}
	return s.Next()
}

// Waiting counts the waiters that are present.
func (s *State) Waiting() int {
	count := 0
	for _, waiter := range s.Queue {
		if waiter.Present() {
			count++
		}
	}
	return count
}

// Countdown names what an instance times from first sight. A revoke leaves it
// as it was, because the old holder's deadline does not move.
type Countdown struct {
	Generation, Renewals int64
	Delay                bool
	// Length is zero if there is nothing to time.
	Length time.Duration
}

// Countdown is what must pass before the phase may lapse.
func (s *State) Countdown() Countdown {
	switch s.Phase {
	case Held, Stopping:
		return Countdown{Generation: s.Generation, Renewals: s.Renewals, Length: s.Tenure.cover()}
	case Delayed:
		return Countdown{Generation: s.Generation, Delay: true, Length: s.Tenure.LockDelay}
	default:
		return Countdown{}
	}
}

// TimeLeft estimates how long the phase lasts, given how much of the countdown has passed and the bounds' age.
func (s *State) TimeLeft(elapsed time.Duration, age Age) time.Duration {
	if s.Phase == Reserved {
		return s.atLeastLeft(age)
	}
	return max(s.Countdown().Length-elapsed, 0)
}

// StoredSilence is how much of the countdown some instance has recorded as passed.
func (s *State) StoredSilence() time.Duration {
	if s.Phase != Held && s.Phase != Stopping || s.Silence.Renewals != s.Renewals {
		return 0
	}
	return s.Silence.Duration
}

// After reports whether s is a later state of the lease than other. The order
// holds across a purge, because the floor lies above every purged generation.
func (s *State) After(other *State) bool {
	return cmp.Or(
		cmp.Compare(s.Generation, other.Generation),
		cmp.Compare(s.Revision, other.Revision),
		cmp.Compare(s.Renewals, other.Renewals),
	) > 0
}

// Purgeable reports whether the lease holds nothing that a purge must keep, and
// has not changed since the cutoff. A purge must also keep a name while one of its seats is not Free.
func (s *State) Purgeable(cutoff, now time.Time) bool {
	return s.Idle() && !s.Disabled && s.Schedule == nil && len(s.BansAt(now)) == 0 && !s.ChangedAt.After(cutoff)
}
