//go:build conformance

package conformance

import (
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestHandover(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		aLeaderWritesUntilItHasReleasedAndStandsAgain(t, s, w, language)
		aBareHandleIsOnlyAsked(t, s, w, language+"/bare")
		aHandoverOfAnyLeaseStopsTheWork(t, s, w, language+"/joint/")
	})
}

// handOver queues a successor behind as many waiters as are ahead, and asks for a handover to it.
func (s *service) handOver(t *testing.T, w *worker, name string, ahead int) (successor *call) {
	t.Helper()
	s.awaitWaiters(t, name, ahead)
	successor = w.hold(command{Op: "acquire", Name: name, Holder: "chosen"})
	s.awaitWaiters(t, name, ahead+1)
	_, err := s.admin.Handover(t.Context(), &leasedv1.HandoverRequest{Name: name, To: "chosen", Grace: durationpb.New(longTTL)})
	must(t, err)
	return successor
}

// renew makes the client renew now, when no renewal is due for minutes.
func (c *call) renew() {
	c.worker.t.Helper()
	c.tell(command{Op: "set_value", Value: "renewed"}).expect("done")
}

func aLeaderWritesUntilItHasReleasedAndStandsAgain(t *testing.T, s *service, w *worker, name string) {
	leader := w.hold(command{Op: "lead", Name: name, JobKey: "today"})
	generation := leader.expect("leading").Generation
	// Whether interrupted work throws or returns, its job stays open, or it could not lead again.
	for round, ignoreStop := range []bool{false, true} {
		passedOver := w.hold(command{Op: "acquire", Name: name})
		successor := s.handOver(t, w, name, 1)
		leader.renew()
		leader.expectReason("stopping", "HANDOVER")
		leader.renew()
		leader.tell(s.increment(leader)).expect("done")
		s.expectCount(t, name, round+1)
		s.expectHeld(t, name, generation)

		leader.tell(command{Op: "finish", IgnoreStop: ignoreStop}).expect("done")
		successor.expect("leading")
		previous := s.history(t, name)[0]
		equal(t, "how the tenure ended", previous.GetEndReason(), leasedv1.EndReason_END_REASON_RELEASED)
		equal(t, "the outcome", previous.GetOutcome().GetKind(), leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED)
		leader.tell(s.increment(leader)).expectReason("error", "LEASE_LOST")

		s.awaitWaiters(t, name, 2)
		successor.finish()
		passedOver.expect("leading")
		passedOver.finish()
		generation = leader.expect("leading").Generation
	}
	leader.finish()
	leader.expect("done")
}

func aBareHandleIsOnlyAsked(t *testing.T, s *service, w *worker, name string) {
	holder := w.acquire(name, longTTL)
	generation := holder.expect("leading").Generation
	successor := s.handOver(t, w, name, 0)
	holder.renew()
	holder.expectReason("stopping", "HANDOVER")
	holder.tell(s.increment(holder)).expect("done")
	s.expectHeld(t, name, generation)
	holder.tell(command{Op: "finish", IgnoreStop: true}).expect("done")
	holder.expect("done")
	successor.expect("leading")
}

func aHandoverOfAnyLeaseStopsTheWork(t *testing.T, s *service, w *worker, prefix string) {
	other, main := prefix+"a", prefix+"b"
	leader := w.send(command{Op: "lead", Name: main, Also: []string{other}, TTLMillis: shortTTL.Milliseconds()})
	leader.expect("leading")
	successor := s.handOver(t, w, other, 0)
	leader.expectReason("stopping", "HANDOVER")
	leader.tell(s.increment(leader)).expect("done")
	leader.finish()
	successor.expect("leading")
	s.awaitReleased(t, main)
	successor.finish()
	leader.expect("leading")
}
