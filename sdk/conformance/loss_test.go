//go:build conformance

package conformance

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestAHolderStopsBeforeItsSuccessorIsGranted(t *testing.T) {
	t.Parallel()
	const ttl = shortTTL
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 1)
		proxy := testbed.StartProxy(t, r.addresses[0])
		w := startWorker(t, language, proxy.Address())
		for _, trouble := range []struct {
			name  string
			begin func()
		}{
			// A client that counted from the reply would outstay its TTL here.
			{"one slow reply, then silence", func() { r.inject(lastRenewalTakes(ttl * 14 / 100)) }},
			{"cut off", proxy.Cut},
			{"late replies", func() { proxy.DelayReplies(2 * ttl) }},
		} {
			name := language + "/" + trouble.name
			leader := w.lead(name, ttl)
			leader.expect("leading")
			granted := s.standBy(t, name)
			trouble.begin()
			stopped := leader.expectReason("stopping", "LEASE_LOST").at
			if late := stopped.Sub(granted()); late >= 0 {
				t.Fatalf("%s: the holder was told to stop %v after its successor's grant", trouble.name, late)
			}
			r.heal()
			proxy.Heal()
			proxy.ResetConnections()
			leader.cancel()
			leader.finish()
			leader.expect("error")
		}
	})
}

func lastRenewalTakes(delay time.Duration) fault {
	var over atomic.Bool
	return func(ctx context.Context, _ int, method string, forward func()) error {
		if method == "Renew" && over.Swap(true) {
			return hang(ctx)
		}
		forward()
		time.Sleep(delay)
		return nil
	}
}

func TestAFrozenLeaderCannotWriteAndStandsAgain(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		leader := w.lead(language, shortTTL)
		leader.expect("leading")
		leader.tell(s.increment(leader)).expect("done")

		w.Freeze()
		rival := s.take(t, language)
		// The command is waiting when the worker wakes, so it races with the client's timers.
		write := leader.tell(s.increment(leader))
		w.Thaw()
		write.expectReason("error", "LEASE_LOST")
		leader.expectReason("stopping", "LEASE_LOST")
		s.expectCount(t, language, 1)

		// A grant after a wait of more than a TTL must be renewed before it can be used.
		leader.finish()
		s.awaitWaiters(t, language, 1)
		leader.expectSilence(shortTTL)
		s.release(t, language, rival)
		if again := leader.expect("leading").Generation; again <= rival {
			t.Fatalf("generation %d followed %d", again, rival)
		}
		leader.tell(s.increment(leader)).expect("done")
		s.expectCount(t, language, 2)
	})
}

func TestAWriteThatTheServiceRefusesSignalsTheLoss(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		// No renewal is due, so only the write can bring the news.
		holder := startWorker(t, language, s.address).acquire(language, longTTL)
		holder.expect("leading")
		s.revoke(t, language)
		granted := s.standBy(t, language)
		holder.tell(s.increment(holder)).expectReason("error", "LEASE_LOST")
		equal(t, "the end reason", holder.expectReason("stopping", "LEASE_LOST").EndReason, "REVOKED")
		s.expectCount(t, language, 0)

		// The successor of a revoked tenure starts when the client says that the work has ended.
		holder.expectSilence(time.Second)
		finished := time.Now()
		holder.finish()
		if granted().Before(finished) {
			t.Fatal("the client released while its work was still running")
		}
	})
}

func TestACancelledLeaderKeepsTheLeaseThroughItsCleanUp(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		leader := startWorker(t, language, s.address).lead(language, shortTTL)
		generation := leader.expect("leading").Generation
		granted := s.standBy(t, language)
		leader.cancel()
		leader.expectReason("stopping", "CANCELLED")
		leader.expectSilence(shortTTL * 3 / 2)
		s.expectHeld(t, language, generation)
		leader.tell(s.increment(leader)).expect("done")

		leader.finish()
		leader.expectReason("error", "CANCELLED")
		granted()
		equal(t, "how the tenure ended", s.history(t, language)[0].GetEndReason().String(), "END_REASON_RELEASED")
	})
}
