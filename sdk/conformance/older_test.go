//go:build conformance

package conformance

import (
	"context"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAnOlderInstanceGivesAnErrorAndNeverLess(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 1)
		w := startWorker(t, language, r.addresses...)
		var fellBack atomic.Bool
		r.inject(func(_ context.Context, _ int, method string, forward func()) error {
			switch method {
			case "AcquireSeat", "JointWrite", "JointURI":
				return status.Error(codes.Unimplemented, "unknown method "+method)
			case "FencedWrite", "FencedURI":
				fellBack.Store(true)
			}
			forward()
			return nil
		})

		for _, op := range []string{"acquire", "lead"} {
			w.hold(command{Op: op, Name: language, Seats: 2}).expectReason("error", "UPGRADE_NEEDED")
		}
		s.expectNeverGranted(t, language)

		holder := w.hold(command{Op: "acquire", Name: language + "/a", Also: []string{language + "/b"}})
		holder.expect("leading")
		holder.tell(s.increment(holder)).expectReason("error", "UPGRADE_NEEDED")
		holder.tell(command{Op: "fenced_uri"}).expectReason("error", "UPGRADE_NEEDED")
		equal(t, "whether the client fell back to one lease's fence", fellBack.Load(), false)
		s.expectCount(t, holder.Name, 0)
	})
}
