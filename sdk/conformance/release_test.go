//go:build conformance

package conformance

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestALeaderWhoseWorkHasEndedReleasesAfterAFullRestart(t *testing.T) {
	t.Parallel()
	inEachLanguage(t, func(t *testing.T, language string) {
		// Each language has a deployment of its own, since its only instance is killed.
		s := startService(t)
		r := startRelays(t, s, 1)
		w := startWorker(t, language, r.addresses...)
		// The client's deadline passes in seconds, but nothing expires: only a release frees these leases.
		r.validFor.Store(durationpb.New(shortTTL))
		leader, leaving := w.lead("stays", longTTL), w.lead("leaves", longTTL)
		leader.expect("leading")
		leaving.expect("leading")
		r.validFor.Store(nil)

		s.instance.Kill()
		for _, holder := range []*call{leader, leaving} {
			holder.expectReason("stopping", "LEASE_LOST")
			holder.finish()
		}
		// One attempt to release, or a few, must not be enough.
		leader.expectSilence(2 * time.Second)
		leaving.cancel()
		leaving.expectReason("error", "CANCELLED")

		s.instance.Restart()
		leader.expect("leading")
		previous := s.history(t, leader.Name)[0]
		equal(t, "how the tenure ended", previous.GetEndReason(), leasedv1.EndReason_END_REASON_RELEASED)
		equal(t, "the outcome", previous.GetOutcome().GetKind(), leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED)
	})
}
