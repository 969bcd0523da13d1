//go:build conformance

package conformance

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestLeadSaysWhyItWaitsAndWhatItDrops(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		const (
			disabled = "the ledger is moving"
			banned   = "its disk is failing"
			failed   = "the work failed"
		)
		w := startWorker(t, language, s.address)
		enable := func() {
			_, err := s.admin.Enable(t.Context(), &leasedv1.EnableRequest{Name: language})
			must(t, err)
		}

		_, err := s.admin.Disable(t.Context(), &leasedv1.DisableRequest{Name: language, Reason: disabled})
		must(t, err)
		leader := w.lead(language, longTTL)
		w.awaitLog(disabled)
		enable()
		leader.expect("leading")

		// failAfterLoss returns a time before the client's pause began.
		failAfterLoss := func() time.Time {
			leader.tell(s.increment(leader)).expectReason("error", "LEASE_LOST")
			leader.expectReason("stopping", "LEASE_LOST")
			before := time.Now()
			leader.tell(command{Op: "finish", Fail: true}).expect("done")
			return before
		}
		for _, backoff := range []time.Duration{500 * time.Millisecond, time.Second} {
			s.revoke(t, language)
			before := failAfterLoss()
			if paused := leader.expect("leading").at.Sub(before); paused < backoff*8/10 {
				t.Errorf("stood again after %v, want about %v", paused, backoff)
			}
		}
		w.awaitLog(failed)

		_, err = s.admin.Revoke(t.Context(), &leasedv1.RevokeRequest{Name: language, Reason: banned, Ban: durationpb.New(longTTL)})
		must(t, err)
		failAfterLoss()
		w.awaitLog(banned)
		// The client asks again, and is refused again, every 5 s.
		leader.expectSilence(6 * time.Second)
		enable()
		leader.expect("leading")
		equal(t, "reports of the disabled lease", strings.Count(w.Output(), disabled), 1)
		equal(t, "reports of the ban", strings.Count(w.Output(), banned), 1)
	})
}

func (w *worker) awaitLog(text string) {
	w.t.Helper()
	testbed.Eventually(w.t, "the client to log that "+text, func() bool { return strings.Contains(w.Output(), text) })
}
