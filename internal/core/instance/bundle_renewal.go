package instance

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
)

// maxJoinWait is the longest that a bundle's answer waits for the tenures that are renewed
// by themselves, so that one lease's trouble does not use up the time of the others.
const maxJoinWait = time.Second

// ErrUnconfirmed is the error of a claim whose Join, or the change stream, was too late for the answer.
var ErrUnconfirmed = errors.New("the tenure's renewal is not confirmed yet")

// BundleRenewal is the input that renews a client's tenures together. It gets one Answer
// unless it is abandoned.
//
// It commits the bundle's renewal, and waits for the change stream to bring that commit.
// The mirror then has every change that came before. A tenure that it shows in the bundle
// can from then on lapse only by a countdown that starts after the call was sent: the bundle's,
// or its own when it leaves. Every other claim gets a transaction of its own, as a Join.
type BundleRenewal struct {
	// Bundle is the one to renew. If it is empty or has ended, the machine opens Spare,
	// and sets Bundle to that. Spare must be a name that has never been used.
	Bundle, Spare string
	Principal     string
	TTL           time.Duration
	// The machine fills in the results of Claims.
	Claims []Claim
	// Caller comes back in the Answer.
	Caller any

	// renewals is the count that the change stream must reach.
	renewals int64
	// joining counts the claims whose Join is outstanding.
	joining int
	timer   timer
	ended   bool
}

// Claim is one tenure of a BundleRenewal.
type Claim struct {
	Name string
	lease.Renew

	// Outcome is set if it was renewed or refused by itself, and Err if that is not known.
	// With neither, the bundle's renewal covers it.
	Outcome *lease.Outcome
	Err     error
}

func (r *BundleRenewal) apply(m *Machine) {
	if r.Bundle == "" {
		m.openBundle(r)
		return
	}
	renew := &Command{Name: r.Bundle, Rule: lease.RenewBundle{Principal: r.Principal, TTL: r.TTL}}
	renew.then = func(outcome lease.Outcome, err error) {
		switch {
		case r.ended || err != nil:
			m.endRenewal(r, err)
		case outcome.Refusal != nil:
			m.openBundle(r)
		default:
			m.awaitStream(r, outcome.State.Renewals)
		}
	}
	renew.apply(m)
}

func (m *Machine) openBundle(r *BundleRenewal) {
	r.Bundle = r.Spare
	open := &Command{Name: r.Bundle, Rule: lease.OpenBundle{Principal: r.Principal, TTL: r.TTL}}
	open.then = func(_ lease.Outcome, err error) {
		if r.ended || err != nil {
			m.endRenewal(r, err)
		} else {
			m.renewClaims(r)
		}
	}
	open.apply(m)
}

// awaitStream gives the stream a sixth of the TTL, which is a client's time between renewals.
// If it is later, as it can be behind mongos, the client is told to renew each tenure by itself.
func (m *Machine) awaitStream(r *BundleRenewal, renewals int64) {
	bundle := m.entry(r.Bundle)
	r.renewals = renewals
	r.timer.fire = func() {
		m.dropUnclaimed(r)
		for i := range r.Claims {
			r.Claims[i].Err = ErrUnconfirmed
		}
		m.endRenewal(r, nil)
	}
	m.timers.set(&r.timer, m.now.Add(r.TTL/6))
	bundle.awaiting = append(bundle.awaiting, r)
	m.noteStreamed(bundle, bundle.streamedRenewals)
}

// noteStreamed goes on with the renewals whose commit the change stream has brought.
func (m *Machine) noteStreamed(bundle *entry, renewals int64) {
	bundle.streamedRenewals = renewals
	for len(bundle.awaiting) > 0 && bundle.awaiting[0].renewals <= renewals {
		r := bundle.awaiting[0]
		bundle.awaiting = bundle.awaiting[1:]
		m.renewClaims(r)
	}
}

// renewClaims sends a Join for each claim that the bundle does not cover. The change stream
// must have brought the bundle's renewal, unless the bundle is new and so covers none.
func (m *Machine) renewClaims(r *BundleRenewal) {
	m.dropUnclaimed(r)
	var joins []*Command
	for i := range r.Claims {
		claim := &r.Claims[i]
		join := lease.Join{Renew: claim.Renew, Bundle: r.Bundle, TTL: r.TTL}
		if m.entries[claim.Name].covered(join) {
			continue
		}
		claim.Err = ErrUnconfirmed
		joins = append(joins, &Command{Name: claim.Name, Rule: join, then: func(outcome lease.Outcome, err error) {
			m.joined(r, claim, outcome, err)
		}})
	}

	r.joining = len(joins)
	if r.joining == 0 {
		m.endRenewal(r, nil)
		return
	}
	r.timer.fire = func() { m.endRenewal(r, nil) }
	m.timers.set(&r.timer, m.now.Add(min(r.TTL/6, maxJoinWait)))
	for _, join := range joins {
		join.apply(m)
	}
}

// covered trusts only a state that the change stream has brought, since no other is known
// to have lasted until the stream's position. The entry may be nil.
func (e *entry) covered(join lease.Join) bool {
	return e != nil && e.streamed == e.state.Stamp && join.Needless(&e.state)
}

// dropUnclaimed is safe however stale the mirror is. It must not need a prompt stream,
// or a late one would keep those tenures alive for as long as the bundle.
func (m *Machine) dropUnclaimed(r *BundleRenewal) {
	known := m.bundles[r.Bundle]
	if known == nil {
		return
	}
	unclaimed := maps.Clone(known.entries)
	for _, claim := range r.Claims {
		member := unclaimed[claim.Name]
		if member != nil && member.state.Current(claim.Generation) {
			delete(unclaimed, claim.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unclaimed)) {
		member := unclaimed[name]
		m.enqueue(member, &Command{Rule: lease.Drop{Generation: member.state.Generation, Bundle: r.Bundle}})
	}
}

func (m *Machine) joined(r *BundleRenewal, claim *Claim, outcome lease.Outcome, err error) {
	if r.ended {
		return
	}
	claim.Err = err
	if err == nil {
		claim.Outcome = &outcome
	}
	r.joining--
	if r.joining == 0 {
		m.endRenewal(r, nil)
	}
}

func (m *Machine) endRenewal(r *BundleRenewal, err error) {
	if !r.ended {
		m.effects.Answers = append(m.effects.Answers, Answer{Caller: r.Caller, Err: err})
	}
	AbandonBundleRenewal{r}.apply(m)
}

// AbandonBundleRenewal says that a renewal's caller has gone. Its commands still run.
type AbandonBundleRenewal struct{ Renewal *BundleRenewal }

func (a AbandonBundleRenewal) apply(m *Machine) {
	r := a.Renewal
	r.ended = true
	m.timers.stop(&r.timer)
	bundle := m.entries[r.Bundle]
	if bundle != nil {
		remove(&bundle.awaiting, r)
	}
}
