package lease

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Cause says why a command was refused.
type Cause string

// The causes, and the fields of Refusal that each one sets.
const (
	CauseHeld         Cause = "held"            // Holder and Generation while held, TimeLeft, Waiters, Seats, Reserved
	CauseLost         Cause = "lost"            // Generation, Highest, EndReason
	CauseDisabled     Cause = "disabled"        // Reason
	CauseBanned       Cause = "banned"          // Holder, Reason, At
	CauseJobCompleted Cause = "job_completed"   // Holder, Generation, At
	CauseAhead        Cause = "slot_ahead"      // TimeLeft, At
	CauseSuperseded   Cause = "slot_superseded" // At
	CauseExhausted    Cause = "slot_exhausted"  // Tries
	CauseBackoff      Cause = "slot_backoff"    // Tries, TimeLeft
	CauseNoSuchWaiter Cause = "no_such_waiter"  // Holder
	CauseSeatsDiffer  Cause = "seats_differ"    // Seats
	CauseIsSeat       Cause = "is_seat"         // Seats
	CauseHasSeats     Cause = "has_seats"       // Seats
	CauseDisplaced    Cause = "displaced"
	CauseNoJob        Cause = "no_job"
	CauseNoBounds     Cause = "no_bounds"
	CauseIDReused     Cause = "id_reused"
	CauseQueueFull    Cause = "queue_full"
)

// The causes of a write's refusal. Each sets Message and Details, and is the API's
// reason in lower case.
const (
	CauseStale             Cause = "stale_generation"
	CauseExpectationFailed Cause = "expectation_failed"
	CauseDuplicateKey      Cause = "duplicate_key"
	CauseRejected          Cause = "write_rejected"
	CauseTimeout           Cause = "write_timeout"
)

// Refusal is a definite no, to a command or to a write.
type Refusal struct {
	Cause      Cause
	Holder     string
	Generation int64
	Highest    int64
	EndReason  EndReason
	Reason     string
	At         time.Time
	TimeLeft   time.Duration
	Waiters    int
	Tries      int32
	Seats      int32
	Reserved   bool

	Message string
	Details map[string]string
}

// Refuse makes a write's refusal.
func Refuse(cause Cause, format string, arguments ...any) *Refusal {
	// A message can quote a caller's document, and MongoDB stores only UTF-8.
	message := strings.ToValidUTF8(fmt.Sprintf(format, arguments...), "?")
	return &Refusal{Cause: cause, Message: message, Details: map[string]string{}}
}

// With adds one detail and returns r.
func (r *Refusal) With(key string, value any) *Refusal {
	r.Details[key] = fmt.Sprint(value)
	return r
}

// Of says which of a write's several leases the refusal is about, and returns r.
func (r *Refusal) Of(name string) *Refusal {
	r.Message = fmt.Sprintf("lease %q: %s", name, r.Message)
	return r.With("name", name)
}

// Stale turns a refusal for CauseLost into that of a write under the same generation.
func (r *Refusal) Stale() *Refusal {
	why := "is not current"
	if r.EndReason != "" {
		why = "has ended (" + string(r.EndReason) + ")"
	}
	return Refuse(CauseStale, "generation %d %s and the highest is %d; nothing was applied", r.Generation, why, r.Highest).
		With("generation", r.Generation).With("highest_generation", r.Highest).
		With("end_reason", cmp.Or(strings.ToUpper(string(r.EndReason)), "UNSPECIFIED"))
}
