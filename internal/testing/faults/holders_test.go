//go:build faults

package faults

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// With every setting at its default, a frozen primary can stop majority writes for
// longer than a lease has left just before its renewal. Either of the remedies that
// `leased doctor` gives must cover even that moment.
func TestSlowLiveHoldersOutlastFailoversAndRestarts(t *testing.T) {
	for _, c := range []struct {
		name         string
		ttl, catchUp time.Duration
		worstMoment  bool
	}{
		{"just after a renewal", wire.DefaultTTL, 0, false},
		{"a catch-up limit", wire.DefaultTTL, 5 * time.Second, true},
		{"a longer TTL", 35 * time.Second, 0, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := record(startCluster(startReplicaSet(t, localmongo.Options{Members: 3, CatchUpTimeout: c.catchUp})))
			bundled := r.holdBundled(r.newClient(), 1000, c.ttl)
			live := r.holdSingly(1000, c.ttl)
			live.leases = append(live.leases, bundled.leases...)
			dead := r.expect(history.Done, r.acquire("dead", c.ttl, 0))
			for _, fault := range mongoFaults()[:2] {
				if live.awaitRenewals("a quiet spell"); c.worstMoment {
					// Of those that are renewed singly, some always have as little.
					r.await("a bundle with the least time left", bundled.overdue)
				} else {
					// A new value goes out in a renewal at once.
					each(t, len(live.leases), func(i int) error { return live.leases[i].SetValue(t.Context(), fault.name) })
				}
				start := time.Now()
				mend := fault.inject(r.database)
				live.awaitRenewals(fault.name)
				t.Logf("%s: every lease was renewed within %v", fault.name, time.Since(start).Round(100*time.Millisecond))
				mend()
				r.awaitMembers()
			}
			for _, i := range r.instances {
				i.Signal(syscall.SIGTERM)
				i.Wait()
				i.start()
				live.awaitRenewals("an instance's restart")
			}
			r.await("the dead holder's lease to lapse", func() bool { return r.insist(r.under(dead, history.Check)).Outcome == history.Lost })
			if tenures := r.tenures(dead.Name); len(tenures) != 1 || tenures[0].Reason != history.Expired {
				t.Errorf("the dead holder's history is %v", tenures)
			}
		})
	}
}

// holders is many leases that the Go client keeps alive.
type holders struct {
	*cluster
	ttl    time.Duration
	leases []*client.Lease
}

// holdSingly gives each lease a slightly longer TTL than the last, so that none is bundled.
func (c *cluster) holdSingly(count int, ttl time.Duration) holders {
	connected, leases := c.newClient(), make([]*client.Lease, count)
	each(c.t, count, func(i int) (err error) {
		leases[i], err = connected.Acquire(c.t.Context(), fmt.Sprint("live/", i), client.TTL(ttl+time.Duration(i)*time.Microsecond))
		return err
	})
	return holders{c, ttl, leases}
}

// awaitRenewals fails the test unless every lease has a renewal that is sent from now on.
func (h holders) awaitRenewals(after string) {
	since := time.Now()
	for _, lease := range h.leases {
		h.await("a renewal after "+after, func() bool {
			deadline, _ := lease.Deadline()
			if lease.Context().Err() != nil {
				h.t.Fatalf("%s: %s was lost with its deadline at %v: %v", after, lease.Name(), deadline.Sub(since), context.Cause(lease.Context()))
			}
			return deadline.After(since.Add(wire.ValidFor(h.ttl)))
		})
	}
}

// overdue reports whether some lease has gone nearly as long without a renewal as any does.
// A bundle's jitter lets it get that far in about every other round.
func (h holders) overdue() bool {
	return slices.ContainsFunc(h.leases, func(lease *client.Lease) bool {
		deadline, _ := lease.Deadline()
		return time.Until(deadline) < wire.ValidFor(h.ttl)-wire.RenewAfter(h.ttl)*90/100
	})
}

func TestASlowCommitHoldsUpNoOtherRenewal(t *testing.T) {
	t.Parallel()
	r := record(startClusterOf(oneMember(t), testbed.Build(t, "cmd/leased")))
	slow, other := r.expect(history.Done, r.acquire("slow", time.Hour, 0)), r.expect(history.Done, r.acquire("other", time.Hour, 0))
	link := r.instances[0].link
	held := link.impose(holdCommitAfter("slow"))
	answer := r.launch(r.under(slow, history.Renew))
	r.await("the commit to be held", held)
	r.expect(history.Done, r.under(other, history.Renew))
	link.heal()
	// It would have timed out if the other had waited for it.
	if renewal := answer(); renewal.Outcome != history.Done {
		t.Errorf("the slow renewal: %v %s", &renewal, renewal.Result)
	}
}
