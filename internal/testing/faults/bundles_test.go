//go:build faults

package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// holdBundled returns once every lease is stored as one of a bundle.
func (c *cluster) holdBundled(connected *client.Client, count int, ttl time.Duration) holders {
	leases := make([]*client.Lease, count)
	each(c.t, count, func(i int) (err error) {
		leases[i], err = connected.Acquire(c.t.Context(), fmt.Sprint("bundled/", i), client.TTL(ttl))
		return err
	})
	inBundles := bson.M{"_id": bson.M{"$regex": "^bundled/"}, "bundle": bson.M{"$gt": ""}}
	c.await("every lease to join a bundle", func() bool {
		joined, err := c.client.Database(ownDatabase).Collection("leases").CountDocuments(c.t.Context(), inBundles)
		return err == nil && int(joined) == count
	})
	return holders{c, ttl, leases}
}

// outlast fails the test unless every lease is still being renewed after a time.
func (h holders) outlast(what string, lasts time.Duration) {
	pause(h.t.Context(), lasts)
	h.awaitRenewals(what)
}

func TestBundledLeasesOutlastAKilledPrimary(t *testing.T) {
	if !*long {
		t.Parallel()
	}
	c := startCluster(threeMembers(t))
	live := c.holdBundled(c.newClient(), sized(50, 20_000), wire.DefaultTTL)
	// The long run waits until nothing but their bundles keeps the leases, and for the grace to end.
	live.outlast("joining", sized(0, wire.DefaultTTL))
	killPrimary(c.database)
	live.awaitRenewals("the primary's death")
	live.outlast("the election", sized(0, wire.DefaultTTL))
}

func TestBundledLeasesOutlastAStoppedChangeStream(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	c := startCluster(oneMember(t))
	live := c.holdBundled(c.newClient(), 20, ttl)
	live.awaitRenewals("joining")
	for _, instance := range c.instances {
		instance.link.impose(holdChanges)
		t.Cleanup(instance.link.heal)
	}
	live.outlast("a TTL without a change stream", ttl)
}

// The service cannot tell a dead client from one that is cut off for good, and that one still has its deadlines to show.
func TestADeadClientsLeasesAreAllFreedAndNoneEarly(t *testing.T) {
	t.Parallel()
	const count, ttl = wire.MaxBundle, 6 * time.Second
	r := record(startCluster(oneMember(t)))
	lifeline := testbed.StartProxy(t, r.instances[0].front.Address())
	connected, err := client.New([]string{lifeline.Address()})
	must(t, err)
	t.Cleanup(func() {
		lifeline.Heal()
		_ = connected.Close()
	})
	dead := r.holdBundled(connected, count, ttl)
	dead.awaitRenewals("joining")

	lifeline.Cut()
	took := r.stopwatch()
	lapses := map[string]time.Duration{}
	for _, lease := range dead.leases {
		deadline, _ := lease.Deadline()
		lapses[lease.Name()] = deadline.Sub(r.start) - wire.ValidFor(ttl) + ttl
	}
	var ends []history.Event
	r.await("every lease to be free", func() bool {
		ends = slices.DeleteFunc(slices.Clone(r.watchers[1].seen()), func(event history.Event) bool { return event.Type != history.Ended })
		return len(ends) == count
	})
	took("freeing a dead client's leases", ttl+time.Second+slack)
	for _, end := range ends {
		if end.Reason != history.Expired || end.Received < lapses[end.Name] {
			t.Fatalf("%+v, but its TTL ran until %v", end, lapses[end.Name])
		}
	}
}

// checkBundlesBesideAQuietShard has TTLs too short to wait for the change stream.
func (r *run) checkBundlesBesideAQuietShard() {
	connected := r.newClient()
	live := r.holdBundled(connected, sized(20, 200), sized(2*shortTTL, shortTTL))
	joined := r.now()
	r.leaveOut("quiet-bundle", shortTTL)
	live.outlast("a TTL beside a quiet shard", joined+sized(live.ttl, 10*live.ttl)-r.now())
	must(r.t, connected.Close())
}
