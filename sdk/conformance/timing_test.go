//go:build conformance

package conformance

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

func TestEveryClientKeepsTheSameTime(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 2)
		w := startWorker(t, language, r.addresses...)
		holder := w.acquire(language, longTTL)
		holder.expect("leading")
		aSlowRenewalStaysOpenBesideTheNext(t, r, holder)
		aWriteLeavesAFrozenInstance(t, r, holder)
		theDeadlineIsTheOneInTheReply(t, r, holder)
	})
}

// The first attempt is answered only once a second has come, and no other ever is.
func aSlowRenewalStaysOpenBesideTheNext(t *testing.T, r *relays, holder *call) {
	var attempts atomic.Int64
	second := make(chan struct{})
	r.inject(func(ctx context.Context, _ int, method string, forward func()) error {
		if method != "Renew" {
			forward()
			return nil
		}
		switch attempts.Add(1) {
		case 1:
			forward()
			select {
			case <-second:
			case <-ctx.Done():
			}
			return ctx.Err()
		case 2:
			close(second)
		}
		return hang(ctx)
	})
	sent := time.Now()
	if took := holder.tell(command{Op: "set_value", Value: "late"}).expect("done").at.Sub(sent); took < 5*time.Second {
		t.Errorf("the second attempt came after %v, want 5 s", took)
	}
}

func aWriteLeavesAFrozenInstance(t *testing.T, r *relays, holder *call) {
	// A write's own limit is 8 s or more, and a health check gives up after 2.5 s.
	const ownLimit = 7500 * time.Millisecond
	frozen := breakAt("FencedWrite", hang)
	waited := make(chan time.Duration, 1)
	r.inject(func(ctx context.Context, relay int, method string, forward func()) error {
		arrived := time.Now()
		err := frozen(ctx, relay, method, forward)
		if method == "FencedWrite" && err != nil {
			select {
			case waited <- time.Since(arrived):
			default:
			}
		}
		return err
	})
	holder.tell(r.service.increment(holder)).expect("done")
	r.service.expectCount(t, holder.Name, 1)
	if took := <-waited; took > ownLimit {
		t.Errorf("the write waited %v at an instance that answers no health check", took)
	}
}

// No renewal is due for minutes, so only the reply's valid_for can end the tenure.
func theDeadlineIsTheOneInTheReply(t *testing.T, r *relays, holder *call) {
	r.heal()
	r.validFor.Store(durationpb.New(shortTTL))
	other := holder.worker.acquire(holder.Name+"/short", longTTL)
	generation := other.expect("leading").Generation
	other.expectReason("stopping", "LEASE_LOST")
	r.service.expectHeld(t, other.Name, generation)
}
