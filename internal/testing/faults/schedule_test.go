//go:build faults

package faults

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/history"
)

// fault breaks something and returns how to mend it.
type fault[Target any] struct {
	name   string
	inject func(Target) (mend func())
}

// G7 is judged during these faults too.
const (
	killInstance   = "kill an instance"
	freezeInstance = "freeze an instance"
)

func instanceFaults() []fault[*instance] {
	onLink := func(r rule) func(*instance) func() {
		return func(i *instance) func() { i.link.impose(r); return i.link.heal }
	}
	return []fault[*instance]{
		{killInstance, func(i *instance) func() { i.Kill(); return i.start }},
		{"stop an instance", func(i *instance) func() {
			i.Signal(syscall.SIGTERM)
			return func() { i.Wait(); i.start() }
		}},
		{freezeInstance, func(i *instance) func() { i.Freeze(); return i.Thaw }},
		{"cut an instance from its callers", func(i *instance) func() { i.front.Cut(); return i.front.Heal }},
		{"drop an instance's replies", func(i *instance) func() { i.front.DropReplies(); return i.front.Heal }},
		{"deliver callers' requests late", func(i *instance) func() { i.front.HoldRequests(); return i.front.Heal }},
		{"cut an instance from MongoDB", onLink(cutOff)},
		{"deliver commits late", onLink(holdCommits)},
		{"drop the replies to commits", onLink(dropCommitReplies)},
		{"deliver the change stream late", onLink(holdChanges)},
	}
}

func mongoFaults() []fault[*database] {
	return []fault[*database]{
		{"kill the primary", killPrimary},
		{"freeze the primary", freezePrimary},
		{"step the primary down", func(d *database) func() {
			d.administer("replSetStepDown", 2, "secondaryCatchUpPeriodSecs", 1, "force", true)
			return func() {}
		}},
		{"strand the primary and kill it", strandPrimary},
	}
}

func killPrimary(d *database) func() {
	primary, _ := d.roles()
	primary.Kill()
	return func() { d.restart(primary) }
}

func freezePrimary(d *database) func() {
	primary, _ := d.roles()
	return d.freeze(primary)
}

// strandPrimary lets the primary take writes that reach no majority, and then has
// the others elect a successor, so that those writes are rolled back.
func strandPrimary(d *database) func() {
	primary, others := d.roles()
	thaw := d.freeze(others...)
	pause(d.t.Context(), quickElections/2)
	primary.Kill()
	thaw()
	return func() { d.roles(); d.restart(primary) }
}

func (d *database) freeze(members ...*localmongo.Member) (thaw func()) {
	d.signal(syscall.SIGSTOP, members...)
	return func() { d.signal(syscall.SIGCONT, members...) }
}

// deal gives every fault once, in a random order, before it repeats any.
func deal[Target any](d dice, faults []fault[Target]) func() fault[Target] {
	var order []int
	return func() fault[Target] {
		if len(order) == 0 {
			order = d.Perm(len(faults))
		}
		next := faults[order[0]]
		order = order[1:]
		return next
	}
}

// sabotage breaks one instance after another and, independently, MongoDB, until the
// context ends. It leaves everything mended.
func (r *run) sabotage(ctx context.Context, seed uint64) {
	var lanes sync.WaitGroup
	lanes.Go(func() { r.sabotageInstances(ctx, newDice(seed, -1)) })
	if len(r.members) > 1 {
		lanes.Go(func() { r.sabotageMongo(ctx, newDice(seed, -2)) })
	}
	lanes.Wait()
}

func (r *run) sabotageInstances(ctx context.Context, d dice) {
	next := deal(d, instanceFaults())
	for rest := time.Second; pause(ctx, rest); {
		fault, target := next(), d.IntN(len(r.instances))
		lasts := d.between(300*time.Millisecond, 3*time.Second)
		if d.percent(15) {
			// Longer than G10 lets it delay anybody else.
			lasts += 4 * time.Second
		}
		if r.instances[target].Exited() {
			r.t.Errorf("instance %d exited by itself", target)
		}
		dead := fault.name == killInstance || fault.name == freezeInstance
		r.disturbAs(history.Disturbance{What: fault.name, Instance: target, Dead: dead}, func() {
			mend := fault.inject(r.instances[target])
			pause(ctx, lasts)
			mend()
			r.instances[target].awaitReady()
		})
		if rest = d.between(0, time.Second); d.percent(15) {
			// G7 can be judged only in a lull.
			rest += 6 * time.Second
		}
	}
}

func (r *run) sabotageMongo(ctx context.Context, d dice) {
	next := deal(d, mongoFaults())
	// MongoDB gets at least as long to work as its last fault took, however slow the machine.
	for took := time.Second; pause(ctx, took+d.between(time.Second, sized(2*time.Second, 12*time.Second))); {
		fault, lasts, start := next(), d.between(500*time.Millisecond, 3*quickElections), r.now()
		r.disturb(fault.name, history.Everything, func() {
			mend := fault.inject(r.database)
			pause(ctx, lasts)
			mend()
			r.awaitMembers()
		})
		took = r.now() - start
	}
}
