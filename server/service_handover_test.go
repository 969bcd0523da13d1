package server

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func (n *node) handOver(request *leasedv1.HandoverRequest) *leasedv1.LeaseState {
	n.t.Helper()
	response, err := n.Handover(n.ctx, request)
	mustSucceed(n.t, err)
	return response.GetState()
}

func TestAHolderWritesOnUntilItMakesWayForTheChosenWaiter(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.hold("job")
	first := one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "first"})
	one.awaitQueue("job", "first")
	call, hangUp := context.WithCancel(one.ctx)
	defer hangUp()
	one.queue(call, &leasedv1.AcquireRequest{Name: "job", Holder: "chosen", RequestId: "chosen"})
	one.awaitQueue("job", "first", "chosen")

	request := &leasedv1.HandoverRequest{Name: "job", To: "chosen", Reason: "patching", Generation: held.GetGeneration()}
	one.handOver(request)
	two.handOver(request)
	one.running.log.await(t, "admin action", "action", "Handover", "lease", "job", "to", "chosen", "holder", "holder", "grace", "30s")
	renewed, err := two.Renew(two.ctx, &leasedv1.RenewRequest{Name: "job", Generation: held.GetGeneration()})
	mustSucceed(t, err)
	if asked := renewed.GetLease().GetHandover(); asked.GetTo() != "chosen" || asked.GetReason() != "patching" || asked.GetActor() == "" {
		t.Errorf("the holder was told %v", asked)
	}
	one.mustWrite(held, one.increment("last"))

	hangUp()
	one.awaitQueue("job", "first")
	chosen := two.queue(two.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "chosen", RequestId: "chosen"})
	one.awaitQueue("job", "chosen", "first")
	one.release(held)
	successor := <-chosen
	mustSucceed(t, successor.err)
	wantEqual(t, "the successor's handover", successor.lease.GetHandover(), nil)
	_, err = one.Handover(one.ctx, request)
	wantDetails(t, err, wire.LeaseLost, "end_reason", "RELEASED")
	one.release(successor.lease)
	mustSucceed(t, (<-first).err)

	past, err := one.History(one.ctx, &leasedv1.HistoryRequest{Name: "job"})
	mustSucceed(t, err)
	actions := past.GetActions()
	if len(actions) != 1 || actions[0].GetKind() != leasedv1.ActionKind_ACTION_KIND_HANDOVER || actions[0].GetHolder() != "chosen" {
		t.Errorf("the actions are %v", actions)
	}
}

// An older client does not know the field, and renews as if nothing had happened.
func TestAHolderThatIgnoresAHandoverIsRevoked(t *testing.T) {
	n := alone(t)
	held := n.grant(&leasedv1.AcquireRequest{Name: "job", Holder: "older", Ttl: seconds(9)})
	n.mustWrite(held, n.increment("writes"))
	chosen := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "chosen"})
	n.awaitQueue("job", "chosen")
	n.handOver(&leasedv1.HandoverRequest{Name: "job", To: "chosen", Grace: seconds(0.1)})

	testbed.Eventually(t, "the revoke", func() bool { return wire.ReasonOf(n.renew(held)) == wire.LeaseLost })
	_, err := n.write(held, "", n.increment("writes"))
	wantDetails(t, err, wire.StaleGeneration, "end_reason", "REVOKED")
	state := n.state("job")
	wantEqual(t, "the delay", state.GetDelay(), leasedv1.Delay_DELAY_HOLDER_STOPPING)
	wantEqual(t, "the reason", state.GetPrevious().GetRevokeReason(), "it did not stop within 100ms of a handover to chosen")
	n.release(held)
	mustSucceed(t, (<-chosen).err)
}

func TestAHandoverThatCannotWorkChangesNothing(t *testing.T) {
	n := alone(t)
	n.hold("job")
	for field, request := range map[string]*leasedv1.HandoverRequest{
		"name":       {To: "b"},
		"to":         {Name: "job"},
		"grace":      {Name: "job", To: "b", Grace: seconds(3601)},
		"reason":     {Name: "job", To: "b", Reason: strings.Repeat("x", wire.MaxReasonBytes+1)},
		"generation": {Name: "job", To: "b", Generation: -1},
	} {
		_, err := n.Handover(n.ctx, request)
		wantDetails(t, err, wire.FieldInvalid, "field", field)
	}
	for _, name := range []string{"job", "unused"} {
		_, err := n.Handover(n.ctx, &leasedv1.HandoverRequest{Name: name, To: "holder"})
		wantDetails(t, err, wire.NoSuchWaiter, "holder", "holder")
	}
	wantEqual(t, "the handover", n.state("job").GetLease().GetHandover(), nil)
	wantEqual(t, "records in the history", n.stored("history", bson.M{}), 0)
}

func TestAHandoverNeedsFormat2(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	_, err := n.Handover(n.ctx, &leasedv1.HandoverRequest{Name: "job", To: "b"})
	wantDetails(t, err, wire.UpgradeNeeded)
}
