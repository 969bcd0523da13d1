package lease

import (
	"slices"
	"time"
)

// Command is something that a Change can apply.
type Command interface {
	apply(*Change) Outcome
}

// Outcome is a command's answer.
type Outcome struct {
	// Tenure is the tenure that was granted, renewed, checked or revoked.
	Tenure Tenure
	// Queued says that an Acquire has a place in the queue and no answer yet.
	Queued bool
	// Released says that a Release ended its tenure itself. EndReason is how that
	// tenure ended, then or earlier, and is empty if it is not known.
	Released  bool
	EndReason EndReason
	// Found says that ForgetJob or RetireJob had something to forget.
	Found bool
	// State and TimeLeft answer Read, Disable, Enable and Handover.
	State    *State
	TimeLeft time.Duration
	// Seats answers ReadSeats.
	Seats   []SeatState
	Refusal *Refusal
}

// EventKind says what a watcher is told.
type EventKind string

// The changes that watchers hear of.
const (
	EventAcquired EventKind = "acquired"
	EventUpdated  EventKind = "updated"
	EventEnded    EventKind = "ended"
	EventDisabled EventKind = "disabled"
	EventEnabled  EventKind = "enabled"
	EventReported EventKind = "reported"
)

// Event is one step of a change, with the parts of the state that later steps
// of the same change may overwrite.
type Event struct {
	Kind           EventKind
	Tenure         *Tenure
	Disabled       bool
	DisabledReason string
}

// State is the lease just after the event, given the state after its whole
// change. An event without a Tenure has that of the state.
func (e Event) State(final State) State {
	if e.Tenure != nil {
		final.Tenure = *e.Tenure
	}
	final.Disabled, final.DisabledReason = e.Disabled, e.DisabledReason
	if final.Tenure.Generation != 0 && final.Tenure.EndReason == "" {
		final.Phase = Held
	} else if final.Phase == Held {
		final.Phase = Free
	}
	return final
}

// Change is the effect of some commands on one lease. All of it must be stored
// in one transaction, or none.
type Change struct {
	// Before is the state that the store must still hold; State replaces it.
	Before, State State
	// Revised says that more changed than a plain renewal.
	Revised bool
	Renewed bool

	Events   []Event
	Receipts []Receipt
	// Forgotten are the job keys to delete, before Jobs are stored.
	Forgotten []string
	Jobs      []Job
	// Unanswered are the request ids that were queued as new. None may have a receipt yet.
	Unanswered []string
	// Ended goes to the history.
	Ended []Tenure
	// Reported are past tenures that got a Report. They replace their records, after Ended is stored.
	Reported []Tenure
	// Actions go to the history too.
	Actions []Action
	// Failovers are the expired tenures that got a successor.
	Failovers []Tenure

	// Needs lists the facts that the commands lacked. Unless it is empty the
	// change is void: read them, and start again.
	Needs Needs
	// Unread are the other leases that they lacked, which voids it too.
	Unread []string
	// Linked are the changes of the other leases that they looked at. Those that write are stored with this one.
	Linked []*Change
	links  map[string]*Change

	Setting
}

// Setting is what the rules are told of the world outside the lease's document.
type Setting struct {
	// Now is a wall-clock reading, for people, bans and slots.
	Now time.Time
	// Elapsed is how much of the starting state's countdown is known to have passed, or of its bundle's if that is less.
	Elapsed time.Duration
	// Age is that of the starting state's bounds.
	Age   Age
	Facts Facts
	// ReadReceipts makes every request id a need. Without it a request is taken
	// to be new, and the store finds a replay when it saves the change.
	ReadReceipts bool
	// Others is needed only for seats, and for names like theirs.
	Others Others
}

// Begin starts a change.
func Begin(state State, setting Setting) *Change {
	return &Change{Before: state, State: state, Setting: setting}
}

// Apply runs one command.
func (c *Change) Apply(command Command) Outcome {
	if c.State.Tenure.Seat != 0 {
		// The name may have changed since the seat last did.
		c.dropFutileStopRequest()
	}
	outcome := command.apply(c)
	c.dropFutileStopRequest()
	return outcome
}

// Writes reports whether the lease's document changes. If not, no
// compare-and-swap will vouch for the state that the outcomes rest on.
func (c *Change) Writes() bool { return c.Revised || c.Renewed }

// ClosesFence reports whether the change ends a tenure that has fence documents.
func (c *Change) ClosesFence() bool {
	return c.Before.FenceOpen && !c.State.Current(c.Before.Generation)
}

// OpensFence reports whether the change leaves a tenure that needs them.
func (c *Change) OpensFence() bool {
	return c.State.FenceOpen && (!c.Before.FenceOpen || c.ClosesFence())
}

// revise must come before any alteration of the state but a renewal.
func (c *Change) revise() *State {
	if !c.Revised {
		c.Revised = true
		c.State.Revision++
		c.State.ChangedAt = c.Now
		c.State.Queue = slices.Clone(c.State.Queue)
		c.State.Bans = c.State.BansAt(c.Now)
	}
	return &c.State
}

func (c *Change) emit(kind EventKind) {
	tenure := c.State.Tenure
	c.Events = append(c.Events, Event{Kind: kind, Tenure: &tenure, Disabled: c.State.Disabled, DisabledReason: c.State.DisabledReason})
}

func (c *Change) timeLeft() time.Duration {
	if c.State.Countdown() != c.Before.Countdown() {
		return c.State.TimeLeft(0, c.age())
	}
	return c.State.TimeLeft(c.Elapsed, c.age())
}

// Read returns the state and changes nothing.
type Read struct{}

func (Read) apply(c *Change) Outcome {
	state := c.State
	state.Queue = slices.Clone(state.Queue)
	return Outcome{State: &state, TimeLeft: c.timeLeft()}
}
