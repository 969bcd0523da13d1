//go:build conformance

package conformance

import (
	"context"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// breakAt loses the reply to the next call of a method, and from then on answers
// everything on that relay with failure.
func breakAt(method string, failure func(context.Context) error) fault {
	var broken atomic.Int64
	broken.Store(-1)
	return func(ctx context.Context, relay int, called string, forward func()) error {
		if broken.Load() == int64(relay) {
			return failure(ctx)
		}
		forward()
		if called == method && broken.CompareAndSwap(-1, int64(relay)) {
			return failure(ctx)
		}
		return nil
	}
}

func reset(context.Context) error { return status.Error(codes.Unavailable, "connection reset") }

func TestALostReplyIsRetriedElsewhereAndTakesEffectOnce(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 2)
		w := startWorker(t, language, r.addresses...)

		// Under a new request id the retry would find the lease held, by its own first copy.
		r.inject(breakAt("Acquire", reset))
		holder := w.acquire(language, longTTL)
		s.expectHeld(t, language, holder.expect("leading").Generation)
		if previous := s.history(t, language); len(previous) > 0 {
			t.Fatalf("the retry started a second tenure, after %v", previous)
		}

		r.inject(breakAt("FencedWrite", reset))
		holder.tell(s.increment(holder)).expect("done")
		s.expectCount(t, language, 1)
	})
}

func TestAHolderLeavesAnInstanceThatFallsSilent(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 2)
		leader := startWorker(t, language, r.addresses...).lead(language, shortTTL)
		generation := leader.expect("leading").Generation
		r.inject(breakAt("Renew", hang))
		leader.expectSilence(2 * shortTTL)
		s.expectHeld(t, language, generation)
	})
}

func TestAGrantThatRacesWithACancelIsHandedBack(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 1)
		w := startWorker(t, language, r.addresses...)
		cancelAfterTheGrant(t, r, w, "Acquire", command{Op: "lead", Name: language})
		s.awaitReleased(t, language)
	})
}

// cancelAfterTheGrant withholds the reply that has the grant, and cancels the command.
func cancelAfterTheGrant(t *testing.T, r *relays, w *worker, method string, sent command) {
	t.Helper()
	var granted atomic.Bool
	r.inject(func(ctx context.Context, _ int, called string, forward func()) error {
		forward()
		if called == method && granted.CompareAndSwap(false, true) {
			return hang(ctx)
		}
		return nil
	})
	waiter := w.hold(sent)
	testbed.Eventually(t, "the grant", granted.Load)
	waiter.cancel()
	waiter.expectReason("error", "CANCELLED")
}

func (s *service) history(t *testing.T, name string) []*leasedv1.PastTenure {
	t.Helper()
	response, err := s.leases.History(t.Context(), &leasedv1.HistoryRequest{Name: name})
	must(t, err)
	return response.GetTenures()
}
