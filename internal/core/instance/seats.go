package instance

import (
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// A name with seats is always Free, so its own state cannot say when its first waiter
// may claim. The mirrored seats do. One that is not mirrored counts as free: if it is
// not, the claim reads so and the mirror learns.

// takenSeats has, for each name, the seats that the mirror shows cannot be granted.
type takenSeats map[string]map[int32]bool

func (t takenSeats) set(name string, seat int32, taken bool) {
	if taken {
		if t[name] == nil {
			t[name] = map[int32]bool{}
		}
		t[name][seat] = true
		return
	}
	delete(t[name], seat)
	if len(t[name]) == 0 {
		delete(t, name)
	}
}

// full is false for a plain lease.
func (t takenSeats) full(state *lease.State) bool {
	if state.Seats == 0 {
		return false
	}
	taken := t[state.Name]
	for seat := state.Seats; seat > 0; seat-- {
		if !taken[seat] {
			return false
		}
	}
	return true
}

// noteSeat is for a lease that has become grantable, or has ceased to be.
func (m *Machine) noteSeat(e *entry) {
	name, seat := lease.SplitSeat(e.name)
	if seat == 0 {
		return
	}
	m.takenSeats.set(name, seat, !e.state.Grantable())
	owner := m.entries[name]
	if owner == nil {
		return
	}
	before := owner.offer.seen
	m.noteOffer(owner)
	if owner.offer.seen != before {
		m.wake(owner, &owner.state)
		m.arm(owner)
	}
}

// dispensable reports whether the mirror can do without a state. A disabled seat would count as free.
func dispensable(state *lease.State) bool {
	if !state.Disabled {
		return state.Idle()
	}
	_, seat := lease.SplitSeat(state.Name)
	return seat == 0 && state.Idle()
}

// others lets the rules reach the leases that a group has read.
type others struct {
	machine *Machine
	group   *CommandGroup
}

func (o *others) Begin(name string) *lease.Change {
	state, read := o.group.Leases[name]
	if !read {
		return nil
	}
	return o.machine.begin(o.group, o.machine.entries[name], state)
}

func (o *others) SeatTaken(name string, seat int32) bool { return o.machine.takenSeats[name][seat] }

// learn mirrors a lease that another's transaction read or changed. It does nothing if
// the mirror may have dropped a later state since that transaction began.
func (m *Machine) learn(state *lease.State, began time.Time) {
	if !m.forgotAt.Before(began) || m.now.Sub(began) >= idleTime {
		return
	}
	if m.entries[state.Name] == nil && dispensable(state) {
		return
	}
	if e := m.entry(state.Name); e.supersededBy(state) {
		m.observe(e, state)
		m.arm(e)
	}
}
