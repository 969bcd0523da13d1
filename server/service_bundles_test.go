package server

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// lapsingTTL is for tests that wait for a TTL to pass, in seconds.
const lapsingTTL = 3

// claims is a client's side of a bundle.
type claims struct {
	id   string
	ttl  float64
	held []*leasedv1.Lease
	// deadline is that of the latest renewal.
	deadline time.Time
}

func bundleOf(ttl float64, held ...*leasedv1.Lease) *claims { return &claims{ttl: ttl, held: held} }

func (c *claims) send(ctx context.Context, api stubs) (*leasedv1.RenewBundleResponse, error) {
	request := &leasedv1.RenewBundleRequest{Bundle: c.id, Ttl: seconds(c.ttl)}
	for _, held := range c.held {
		request.Tenures = append(request.Tenures, &leasedv1.RenewRequest{Name: held.GetName(), Generation: held.GetGeneration()})
	}
	sent := time.Now()
	response, err := api.RenewBundle(ctx, request)
	if err == nil {
		c.id = response.GetBundle()
		c.deadline = sent.Add(response.GetValidFor().AsDuration())
	}
	return response, err
}

func (c *claims) renew(n *node) *leasedv1.RenewBundleResponse {
	n.t.Helper()
	response, err := c.send(n.ctx, n.stubs)
	mustSucceed(n.t, err)
	return response
}

// settle renews until every tenure has joined, and the instance's stream has brought that.
func (c *claims) settle(n *node) {
	n.t.Helper()
	testbed.Eventually(n.t, "every tenure to join", func() bool { return exceptions(c.renew(n)) == "" })
	wantEqual(n.t, "the exceptions", exceptions(c.renew(n)), "")
}

// exceptions describes the tenures that were not simply renewed.
func exceptions(response *leasedv1.RenewBundleResponse) string {
	var parts []string
	for _, told := range response.GetLeases() {
		parts = append(parts, "told "+told.GetName())
	}
	for _, ended := range response.GetEnded() {
		parts = append(parts, fmt.Sprint(ended.GetName(), " ", ended.GetEndReason()))
	}
	for _, unrenewed := range response.GetUnrenewed() {
		parts = append(parts, "unrenewed "+unrenewed.GetName())
	}
	return strings.Join(parts, ", ")
}

func (n *node) holdFor(name string, ttl float64) *leasedv1.Lease {
	n.t.Helper()
	return n.grant(&leasedv1.AcquireRequest{Name: name, Holder: "holder", Ttl: seconds(ttl)})
}

func (s *site) document(name string) bson.Raw {
	s.t.Helper()
	document, err := s.own.Collection("leases").FindOne(s.ctx, bson.M{"_id": name}).Raw()
	mustSucceed(s.t, err)
	return document
}

func (s *site) storedBundle(name string) string {
	s.t.Helper()
	bundle, _ := s.document(name).Lookup("bundle").StringValueOK()
	return bundle
}

func twoNodes(t *testing.T) (a, b *node) {
	t.Helper()
	a = alone(t)
	return a, a.start()
}

func TestABundleKeepsOnlyTheTenuresThatItLists(t *testing.T) {
	a, b := twoNodes(t)
	kept, dropped := a.holdFor("kept", lapsingTTL), a.holdFor("dropped", lapsingTTL)
	c := bundleOf(lapsingTTL, kept, dropped)
	c.settle(a)
	promised := c.deadline
	a.holdFor("grant-lost", lapsingTTL)
	successor := b.queue(b.ctx, &leasedv1.AcquireRequest{Name: "dropped"})

	c.held = c.held[:1]
	testbed.Eventually(t, "the others to lapse", func() bool {
		wantEqual(t, "the exceptions", exceptions(c.renew(a))+exceptions(c.renew(b)), "")
		return len(successor) == 1 && a.state("grant-lost").GetLease() == nil
	})
	if next := <-successor; next.err != nil || next.at.Before(promised) {
		t.Errorf("the successor got %v at %v, and the holder had until %v", next.err, next.at, promised)
	}
	c.held = append(c.held, dropped)
	wantEqual(t, "the exceptions", exceptions(c.renew(b)), "dropped END_REASON_EXPIRED")
}

func TestABareRenewKeepsATenureWhoseBundleHasLapsed(t *testing.T) {
	a, b := twoNodes(t)
	bare := a.holdFor("bare", lapsingTTL)
	c := bundleOf(lapsingTTL, bare, a.holdFor("left", lapsingTTL))
	c.settle(a)
	testbed.Eventually(t, "the other to lapse", func() bool {
		mustSucceed(t, b.renew(bare))
		return b.state("left").GetLease() == nil
	})
	lapsed := c.id
	wantEqual(t, "the exceptions", exceptions(c.renew(b)), "left END_REASON_EXPIRED")
	if c.id == lapsed {
		t.Error("a bundle that had lapsed was used again")
	}
}

func TestSteadyRenewalsChangeNoTenuresDocumentButShowInItsState(t *testing.T) {
	a, b := twoNodes(t)
	c := bundleOf(600, a.hold("one"), a.hold("two"))
	c.settle(a)
	before := a.document("one").String()
	joined := a.state("one").GetLease().GetRenewedAt().AsTime()
	testbed.Eventually(t, "the tenure's own countdown to run", func() bool { return time.Since(joined) > 500*time.Millisecond })

	c.renew(a)
	sent := time.Now()
	wantEqual(t, "the exceptions", exceptions(c.renew(b)), "")
	wantEqual(t, "the document", a.document("one").String(), before)
	listed, err := b.List(b.ctx, &leasedv1.ListRequest{})
	mustSucceed(t, err)
	wantEqual(t, "the leases listed", len(listed.GetStates()), 2)
	for _, state := range append(listed.GetStates(), b.state("one")) {
		renewedAt, left := state.GetLease().GetRenewedAt().AsTime(), state.GetTimeLeft().AsDuration()
		if renewedAt.Before(sent.Truncate(time.Millisecond)) || left < 600*time.Second-time.Since(sent) {
			t.Errorf("after a renewal at %v the state is %v", sent, state)
		}
	}
}

func TestABundleIsNoLeaseToAnyReader(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	c := bundleOf(600, held)
	c.settle(n)
	watch, err := n.Watch(n.ctx, &leasedv1.WatchRequest{})
	mustSucceed(t, err)
	for event := (*leasedv1.WatchResponse)(nil); event.GetType() != leasedv1.EventType_EVENT_TYPE_ENDED; {
		event, err = watch.Recv()
		mustSucceed(t, err)
		if event.GetState() != nil {
			wantEqual(t, "the lease of an event", event.GetState().GetName(), "job")
		}
		if event.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END {
			c.renew(n)
			bundleOf(600, held).renew(n)
			n.release(held)
		}
	}
	for _, path := range []string{"/", "/metrics"} {
		if _, body := n.running.fetch(t, path, visit{}); strings.Contains(body, c.id) {
			t.Errorf("%s shows the bundle", path)
		}
	}
	_, err = n.Get(n.ctx, &leasedv1.GetRequest{Name: n.storedBundle("job")})
	wantDetails(t, err, wire.FieldInvalid, "field", "name")
	n.purge("", 0)
	id := c.id
	wantEqual(t, "the bundle after a purge", c.renew(n).GetBundle(), id)
}

func TestEachTenureOfABundleIsFencedEndedAndReportedByItself(t *testing.T) {
	a, b := twoNodes(t)
	kept, released, revoked := a.hold("kept"), a.hold("released"), a.hold("revoked")
	c := bundleOf(600, kept, released, revoked, a.hold("handed"))
	c.settle(a)
	for _, held := range c.held {
		a.mustWrite(held, a.increment("total"))
	}
	b.release(released)
	_, err := b.Revoke(b.ctx, &leasedv1.RevokeRequest{Name: "revoked"})
	mustSucceed(t, err)
	b.queue(b.ctx, &leasedv1.AcquireRequest{Name: "handed", Holder: "next"})
	b.awaitQueue("handed", "next")
	b.handOver(&leasedv1.HandoverRequest{Name: "handed", To: "next"})
	c.held = append(c.held, a.holdFor("longer", 3600), &leasedv1.Lease{Name: "never", Generation: 1})

	wantEqual(t, "the exceptions", exceptions(c.renew(a)),
		"told handed, told longer, released END_REASON_RELEASED, revoked END_REASON_REVOKED, never END_REASON_UNSPECIFIED")
	for _, ended := range []*leasedv1.Lease{released, revoked} {
		_, err = a.write(ended, "", a.increment("total"))
		wantDetails(t, err, wire.StaleGeneration)
	}
	a.mustWrite(kept, a.increment("total"))
	a.wantCount("total", 5)
	_, err = b.Acquire(b.ctx, &leasedv1.AcquireRequest{Name: "revoked"})
	wantDetails(t, err, wire.LeaseHeld)
	a.release(revoked)
	b.hold("revoked")
}

func TestADeadClientsLeasesAllGoToTheirWaitersWithClosedFences(t *testing.T) {
	const count, ttl = 100, 2 * lapsingTTL
	a, b := twoNodes(t)
	c := bundleOf(ttl, make([]*leasedv1.Lease, count)...)
	mustSucceed(t, a.data.CreateCollection(a.ctx, "counters"))
	var successors []<-chan acquired
	var group errgroup.Group
	for index := range count {
		group.Go(func() error {
			granted, err := a.Acquire(a.ctx, &leasedv1.AcquireRequest{Name: fmt.Sprint("job/", index), Ttl: seconds(ttl)})
			c.held[index] = granted.GetLease()
			return err
		})
	}
	mustSucceed(t, group.Wait())
	c.settle(a)
	for index, held := range c.held {
		group.Go(func() error {
			_, err := a.write(held, "", a.increment(held.GetName()))
			return err
		})
		successors = append(successors, []*node{a, b}[index%2].queue(a.ctx, &leasedv1.AcquireRequest{Name: held.GetName()}))
	}
	mustSucceed(t, group.Wait())
	bundle := a.storedBundle("job/0")
	c.settle(b)

	for _, successor := range successors {
		if next := <-successor; next.err != nil || next.at.Before(c.deadline) {
			t.Fatalf("a successor got %v at %v, and the holder had until %v", next.err, next.at, c.deadline)
		}
	}
	wantEqual(t, "fences", a.stored("fences", bson.M{}), 0)
	wantEqual(t, "bundles", a.stored("leases", bson.M{"_id": bundle}), 0)
	wantEqual(t, "past tenures", a.stored("history", bson.M{}), count)
}

func TestABundleCoversOnlyWhatItsCallerMayHold(t *testing.T) {
	t.Parallel()
	red, blue := newAccount("red", "red/*", "hold"), newAccount("blue", "blue/*", "hold")
	api := launch(t, Config{AuthFile: authFileOf(t, red, blue)}).dial(t, nil)
	own := &leasedv1.Lease{Name: "red/job", Generation: api.take(red.context(t), t, "red/job", "")}
	other := &leasedv1.Lease{Name: "blue/job", Generation: api.take(blue.context(t), t, "blue/job", "")}

	c := bundleOf(30, own, other)
	response, err := c.send(red.context(t), api)
	mustSucceed(t, err)
	wantEqual(t, "the exceptions", exceptions(response), "unrenewed blue/job")
	_, err = bundleOf(30, other).send(red.context(t), api)
	wantRefusal(t, "a bundle of others' tenures", err, wire.NotAllowed)

	reds := c.id
	_, err = c.send(blue.context(t), api)
	if err != nil || c.id == reds {
		t.Errorf("another principal got %v and the bundle %s", err, c.id)
	}
}

func TestBadBundlesNameTheirField(t *testing.T) {
	n := alone(t)
	good := []*leasedv1.RenewRequest{{Name: "job", Generation: 1}}
	with := func(second *leasedv1.RenewRequest) *leasedv1.RenewBundleRequest {
		return &leasedv1.RenewBundleRequest{Ttl: seconds(30), Tenures: []*leasedv1.RenewRequest{good[0], second}}
	}
	for _, bad := range []struct {
		field   string
		request *leasedv1.RenewBundleRequest
	}{
		{"ttl", &leasedv1.RenewBundleRequest{Tenures: good}},
		{"ttl", &leasedv1.RenewBundleRequest{Tenures: good, Ttl: seconds(0)}},
		{"ttl", &leasedv1.RenewBundleRequest{Tenures: good, Ttl: seconds(0.1)}},
		{"bundle", &leasedv1.RenewBundleRequest{Tenures: good, Ttl: seconds(30), Bundle: "two\nlines"}},
		{"tenures", &leasedv1.RenewBundleRequest{Ttl: seconds(30)}},
		{"tenures", &leasedv1.RenewBundleRequest{Ttl: seconds(30), Tenures: make([]*leasedv1.RenewRequest, wire.MaxBundle+1)}},
		{"tenures[1].name", with(&leasedv1.RenewRequest{Name: "\x01id", Generation: 1})},
		{"tenures[1].generation", with(&leasedv1.RenewRequest{Name: "job"})},
		{"tenures[1].value", with(&leasedv1.RenewRequest{Name: "job", Generation: 1, Value: new(strings.Repeat("x", wire.MaxValueBytes+1))})},
	} {
		_, err := n.RenewBundle(n.ctx, bad.request)
		wantDetails(t, err, wire.FieldInvalid, "field", bad.field)
	}
}

func TestBundlesWaitForTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	_, err := bundleOf(600, n.hold("job")).send(n.ctx, n.stubs)
	wantDetails(t, err, wire.UpgradeNeeded)
}
