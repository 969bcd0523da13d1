package instance

import (
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/batch"
	"github.com/leasedhq/leased/internal/core/lease"
)

// CommandGroup is the leases of one transaction. Its driver steps Plan, and reads
// what that asks for, until nothing more is needed. It then saves the Changes.
type CommandGroup struct {
	Isolated bool

	// Plan sets these to what must be read first.
	NeededLeases []string
	NeededFacts  map[string]lease.Needs
	// The driver adds to these what it has read.
	Leases map[string]lease.State
	Facts  map[string]lease.Facts
	// Once nothing is needed, Plan sets Changes, and Commands to how many they answer.
	Changes  []*lease.Change
	Commands int

	batch  *batch.Group[*entry]
	shares []*share
	others others
	// began is when the attempt did.
	began time.Time
	// A group first trusts the mirror and takes request ids to be new. These say
	// that it has to read instead.
	readLeases, readReceipts bool
}

// share is one lease's part of a group.
type share struct {
	entry    *entry
	commands []*Command
	// draining says that it asks the tenure's writes to hold back, in place of its end.
	draining bool

	// version is the mirror's as the attempt began.
	version  int
	change   *lease.Change
	outcomes []lease.Outcome
	// planned says that the change needs nothing more.
	planned bool
}

func (m *Machine) startCommands() {
	for next := m.commands.Next(m.now); next != nil; next = m.commands.Next(m.now) {
		g := &CommandGroup{Isolated: next.Isolated, batch: next}
		g.others = others{machine: m, group: g}
		for _, request := range next.Requests {
			e := request.Value
			e.entered = batch.Request[*entry]{}
			e.running = m.shareFor(e)
			g.shares = append(g.shares, e.running)
		}
		m.attempt(g)
	}
}

// attempt asks for a transaction, on a clean slate.
func (m *Machine) attempt(g *CommandGroup) {
	g.Leases = map[string]lease.State{}
	g.Facts = map[string]lease.Facts{}
	g.Changes = nil
	g.began = m.now
	for _, s := range g.shares {
		s.version = s.entry.version
		s.change = nil
		s.planned = false
	}
	m.effects.CommandGroups = append(m.effects.CommandGroups, g)
}

// Plan applies the rules to a group's leases, as far as what has been read allows.
type Plan struct{ Group *CommandGroup }

func (p Plan) apply(m *Machine) {
	g := p.Group
	g.NeededLeases = nil
	g.NeededFacts = map[string]lease.Needs{}
	for _, s := range g.shares {
		if !s.planned {
			m.planShare(g, s)
		}
	}
	if len(g.NeededLeases)+len(g.NeededFacts) > 0 {
		// The tenures of one bundle all ask for it.
		slices.Sort(g.NeededLeases)
		g.NeededLeases = slices.Compact(g.NeededLeases)
		return
	}
	g.Commands = 0
	for _, s := range g.shares {
		g.Changes = append(g.Changes, s.change)
		for _, linked := range s.change.Linked {
			// If another share changes the same lease, one swap fails, and the engine parts them.
			if linked.Writes() {
				g.Changes = append(g.Changes, linked)
			}
		}
		g.Commands += len(s.commands)
	}
}

func (m *Machine) planShare(g *CommandGroup, s *share) {
	e := s.entry
	state, read := g.Leases[e.name]
	if !read {
		if g.readLeases || e.state.Stamp == 0 || e.contended(m.now) {
			g.NeededLeases = append(g.NeededLeases, e.name)
			return
		}
		state = e.state
	}

	s.change = m.begin(g, e, state)
	s.outcomes = s.outcomes[:0]
	for _, c := range s.commands {
		s.outcomes = append(s.outcomes, s.change.Apply(c.Rule))
	}
	m.claimOffers(s)

	// With nothing to swap, only a read in this transaction vouches for the state.
	vouched := read || s.change.Writes()
	if !vouched {
		g.NeededLeases = append(g.NeededLeases, e.name)
	}
	g.need(s.change)
	s.planned = vouched && !s.change.Void()
}

// begin starts a change in a group. The entry may be nil.
func (m *Machine) begin(g *CommandGroup, e *entry, state lease.State) *lease.Change {
	return lease.Begin(state, lease.Setting{
		Now: m.now, Elapsed: m.elapsed(&state, m.now), Age: e.age(&state, m.now),
		Facts: g.Facts[state.Name], ReadReceipts: g.readReceipts, Others: &g.others,
	})
}

// need asks for what a change lacks. If two lack facts of one lease, the first asks again in the next round.
func (g *CommandGroup) need(change *lease.Change) {
	g.NeededLeases = append(g.NeededLeases, change.Unread...)
	if change.Needs.Any() {
		g.NeededFacts[change.State.Name] = change.Needs
	}
	for _, linked := range change.Linked {
		g.need(linked)
	}
}

// claimOffers gives the lease to a waiter of this instance in the commit that frees it.
func (m *Machine) claimOffers(s *share) {
	for !s.change.Void() && (s.change.State.Seats == 0 || len(s.commands) < maxShare) {
		offer, offered := s.change.Offer()
		if !offered || offer.Instance != m.instance {
			return
		}
		index := slices.IndexFunc(s.entry.parked, func(c *Command) bool { return c.acquire().Key == offer.Key })
		if index < 0 {
			return
		}
		claim := s.entry.parked[index]
		s.entry.parked = slices.Delete(s.entry.parked, index, index+1)
		s.commands = append(s.commands, claim)
		s.outcomes = append(s.outcomes, s.change.Apply(claim.Rule))
	}
}
