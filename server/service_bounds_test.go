package server

import (
	"testing"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func boundedRequest(atLeast, atMost float64) *leasedv1.AcquireBoundedRequest {
	acquire := &leasedv1.AcquireRequest{Name: "job", Holder: "first", Ttl: seconds(600)}
	return &leasedv1.AcquireBoundedRequest{Acquire: acquire, AtLeast: seconds(atLeast), AtMost: seconds(atMost)}
}

func (n *node) holdBounded(request *leasedv1.AcquireBoundedRequest) *leasedv1.Lease {
	n.t.Helper()
	granted, err := n.AcquireBounded(n.ctx, request)
	mustSucceed(n.t, err)
	return granted.GetLease()
}

func (n *node) extend(held *leasedv1.Lease, atLeast, atMost float64) (*leasedv1.ExtendResponse, error) {
	return n.Extend(n.ctx, &leasedv1.ExtendRequest{
		Name: held.GetName(), Generation: held.GetGeneration(), AtLeast: seconds(atLeast), AtMost: seconds(atMost),
	})
}

func TestAnAtLeastKeepsOthersOutOnAnInstanceThatStartsLater(t *testing.T) {
	one := alone(t)
	one.release(one.holdBounded(boundedRequest(3600, 3600)))
	two := one.start()
	_, err := two.Acquire(two.ctx, &leasedv1.AcquireRequest{Name: "job"})
	wantDetails(t, err, wire.LeaseHeld)
	state := two.state("job")
	wantEqual(t, "the delay", state.GetDelay(), leasedv1.Delay_DELAY_AT_LEAST)
	if left := state.GetTimeLeft().AsDuration(); left < 55*time.Minute || left > time.Hour {
		t.Errorf("%v is left", left)
	}

	next := two.queue(two.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "next"})
	one.awaitQueue("job", "next")
	_, err = one.Revoke(one.ctx, &leasedv1.RevokeRequest{Name: "job", Force: true})
	mustSucceed(t, err)
	mustSucceed(t, (<-next).err)
}

func TestExtendMovesTheAtLeast(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.holdBounded(boundedRequest(3600, 3600))
	sent := time.Now()
	_, err := one.extend(held, 1, 3600)
	mustSucceed(t, err)
	one.release(held)
	next := <-two.queue(two.ctx, &leasedv1.AcquireRequest{Name: "job"})
	mustSucceed(t, next.err)
	if waited := next.at.Sub(sent); waited < time.Second {
		t.Errorf("granted after %v", waited)
	}
	_, err = one.extend(next.lease, 0, 60)
	wantDetails(t, err, wire.FieldInvalid, "field", "generation")
}

func TestAnAtMostClosesTheFenceOfAHolderThatRenews(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.holdBounded(boundedRequest(0, 100))
	wantEqual(t, "valid_for", held.GetValidFor().AsDuration(), 90*time.Second)
	one.mustWrite(held, one.increment("writes"))
	sent := time.Now()
	extended, err := two.extend(held, 0, 1)
	mustSucceed(t, err)
	wantEqual(t, "valid_for", extended.GetLease().GetValidFor().AsDuration(), 900*time.Millisecond)

	testbed.Eventually(t, "a renewal to fail", func() bool { return wire.ReasonOf(one.renew(held)) == wire.LeaseLost })
	if lasted := time.Since(sent); lasted < time.Second {
		t.Errorf("it ended after %v", lasted)
	}
	_, err = one.write(held, "", one.increment("writes"))
	wantDetails(t, err, wire.StaleGeneration, "end_reason", "EXPIRED")
	one.wantCount("writes", 1)
	// The grant promised 90 s, and the holder may not have heard of the Extend.
	state := two.state("job")
	wantEqual(t, "the delay", state.GetDelay(), leasedv1.Delay_DELAY_HOLDER_STOPPING)
	wantEqual(t, "overran", state.GetPrevious().GetOverran(), true)
	one.release(held)
	two.hold("job")
}

func TestASuccessorStartsAtTheAtMostAndNotAtTheTTL(t *testing.T) {
	n := alone(t)
	sent := time.Now()
	n.holdBounded(boundedRequest(0, 1))
	next := <-n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job"})
	mustSucceed(t, next.err)
	if waited := next.at.Sub(sent); waited < time.Second {
		t.Errorf("granted after %v", waited)
	}
}

func TestBadBoundsAreRefused(t *testing.T) {
	n := alone(t)
	withNonce := boundedRequest(0, 60)
	withNonce.Acquire.RequestId = "id"
	withNonce.Acquire.Nonce = "nonce"
	for request, field := range map[*leasedv1.AcquireBoundedRequest]string{
		boundedRequest(-1, 60): "at_least", boundedRequest(61, 60): "at_least", boundedRequest(0, 0.1): "at_most",
		boundedRequest(0, 1e9): "at_most", withNonce: "nonce", {}: "name",
	} {
		_, err := n.AcquireBounded(n.ctx, request)
		wantDetails(t, err, wire.FieldInvalid, "field", field)
	}

	request := boundedRequest(0, 600)
	request.Acquire.RequestId = "id"
	first := n.holdBounded(request)
	wantEqual(t, "a replay's generation", n.holdBounded(request).GetGeneration(), first.GetGeneration())
	request.AtLeast = seconds(1)
	_, err := n.AcquireBounded(n.ctx, request)
	wantDetails(t, err, wire.ReusedID().Reason)
	// Nor can a plain request take the tenure over.
	request.Acquire.Nonce = "nonce"
	_, err = n.Acquire(n.ctx, request.GetAcquire())
	wantDetails(t, err, wire.ReusedID().Reason)
}

func TestBoundsWaitForTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	_, err := n.AcquireBounded(n.ctx, boundedRequest(1, 60))
	wantDetails(t, err, wire.UpgradeNeeded)
	_, err = n.extend(n.hold("plain"), 1, 60)
	wantDetails(t, err, wire.UpgradeNeeded)
}
