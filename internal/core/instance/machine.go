// Package instance is one instance's half of the protocol, as a state machine.
//
// Package lease says what a command does to a lease. This one says when to try what:
// it mirrors the live leases, times their countdowns, keeps this instance's waiters,
// takes writes to their fence, and decides what follows a failed transaction.
// [Machine.Step] takes the time and one [Input], and returns the [Effects] that a
// driver must carry out. There is no I/O, clock or goroutine here, so the same inputs
// always give the same effects.
//
// The mirror only saves reads and says when to act. Every answer comes from a
// committed transaction that read the lease or swapped it, so a stale mirror costs a
// retry and never a wrong answer. [BundleRenewal] says why it may go further.
package instance

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// Why an instance may have no answer, apart from the store's own errors.
var (
	ErrShuttingDown = errors.New("this instance is shutting down")
	ErrLostContact  = errors.New("this instance has lost MongoDB")
	ErrOtherCopy    = errors.New("another copy of this request is holding it up")
	ErrNoFence      = errors.New("a current tenure has no fence: revoke the lease")
)

// Overloaded is the error of a call that was turned away, and has changed nothing.
type Overloaded struct {
	// What is what there are too many of.
	What       string
	RetryAfter time.Duration
}

func (o *Overloaded) Error() string { return "too many " + o.What }

// Config describes the instance.
type Config struct {
	// Instance is its name in queues.
	Instance string
	// WriteTime is how long a write may run, and how long it waits for its turn.
	WriteTime time.Duration
	// Random spreads retries and expiries. With the same seed the machine does the same.
	Random *rand.Rand
}

// Machine is all that an instance remembers. It is not safe for concurrent use.
type Machine struct {
	instance string
	// offset keeps instances from all acting on the same lease at the same moment.
	offset time.Duration

	entries    map[string]*entry
	takenSeats takenSeats
	// askedSeats has, for each name, the seats whose holders are asked to stop.
	askedSeats map[string][]*entry
	// bundles has the members of each bundle, by its name.
	bundles map[string]*members
	// forgotAt is when the mirror last dropped a state because of a purge or a gap.
	forgotAt time.Time

	contact contact
	timers  timers

	commands *batch.Engine[*entry]
	admitted admitted
	// shuttingDown sends every Acquire that would wait to another instance.
	shuttingDown bool

	writes    *batch.Engine[*Write]
	writeTime time.Duration
	copies    copies
	// sweptAt is when this instance last asked for orphans to be killed.
	sweptAt time.Time

	// These belong to the current step.
	now     time.Time
	effects Effects
}

// New makes a machine that knows no lease and has not heard from the store.
func New(config Config) *Machine {
	return &Machine{
		instance:   config.Instance,
		offset:     time.Duration(config.Random.Int64N(int64(maxOffset))),
		entries:    map[string]*entry{},
		takenSeats: takenSeats{},
		askedSeats: map[string][]*entry{},
		bundles:    map[string]*members{},
		contact:    contact{peers: map[string]*peer{}},
		commands:   newCommandEngine(config.Random),
		writes:     newWriteEngine(config.Random),
		writeTime:  config.WriteTime,
		copies:     copies{},
	}
}

// Input is something that has happened to the instance.
type Input interface {
	apply(*Machine)
}

// Effects is what the driver must do after a step.
type Effects struct {
	Answers []Answer
	// Each group needs a transaction, and then a CommandsDone or a WritesDone.
	CommandGroups []*CommandGroup
	WriteGroups   []*WriteGroup
	// Unblock holds arguments for the store's Unblock.
	Unblock []string
	// Reopen asks for a new change stream. One from a frozen or deposed primary
	// does not fail. It only falls silent.
	Reopen bool
	// Deadline is when the next Tick is due.
	Deadline time.Time
}

// Answer ends a call.
type Answer struct {
	// Caller is that of the Command, Write or BundleRenewal.
	Caller any
	// Outcome is a command's. Of a write's, only Refusal can be set.
	Outcome lease.Outcome
	// Response is that of a write that was applied.
	Response []byte
	// Commit is that of the transaction that answered a write, if one did.
	Commit store.Commit
	// Err leaves it unknown whether the call took effect, unless it is *Overloaded.
	Err error
	// Cause is MongoDB's reason for a write's refusal, for the log.
	Cause error
}

// Step applies one input. Times must not go back. The effects are valid until the next step.
func (m *Machine) Step(now time.Time, input Input) *Effects {
	m.now = now
	m.effects.reset()
	input.apply(m)
	m.startWrites()
	m.startCommands()

	m.effects.Deadline = m.contact.checkedAt.Add(checkInterval)
	for _, due := range [...]time.Time{m.timers.next(), m.commands.Deadline(now), m.writes.Deadline(now)} {
		if !due.IsZero() && due.Before(m.effects.Deadline) {
			m.effects.Deadline = due
		}
	}
	return &m.effects
}

func (e *Effects) reset() {
	*e = Effects{
		Answers:       emptied(e.Answers),
		CommandGroups: emptied(e.CommandGroups),
		WriteGroups:   emptied(e.WriteGroups),
	}
}

func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}

// Tick lets time pass. Nothing that is timed happens in any other step.
type Tick struct {
	// These are the store's.
	Elections int64
	Latency   time.Duration
}

func (t Tick) apply(m *Machine) {
	m.contact.latency = t.Latency
	m.checkContact(t.Elections)
	m.timers.fire(m.now)
}
