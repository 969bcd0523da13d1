package client_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// askToStop makes every later grant and renewal of a generation carry a handover. Zero withdraws it.
func (s *script) askToStop(generation int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.asked = generation
}

func TestAHandoverOnlySignalsABareHandle(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "billing")
		select {
		case <-lease.Handover():
			t.Fatal("the holder was asked to stop without a handover")
		case <-time.After(time.Minute):
		}
		s.askToStop(1)
		<-lease.Handover()
		time.Sleep(time.Minute)
		s.askToStop(0)
		time.Sleep(time.Minute)
		synctest.Wait()
		<-lease.Handover()
		_, err := lease.Write(lease.Context(), insert)
		must(t, err)
		equal(t, "releases", len(s.releases()), 0)
	})
}

func TestLeadStopsForAHandoverAndStandsAgainAtOnce(t *testing.T) {
	for _, result := range []error{nil, context.Canceled, errWork} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
				if lease.Generation() > 1 {
					return nil
				}
				s.askToStop(1)
				<-ctx.Done()
				wantError(t, context.Cause(ctx), client.ErrHandover)
				time.Sleep(time.Minute)
				_, err := lease.Write(lease.Context(), insert)
				must(t, err)
				return result
			}, client.JobKey("today"), client.RequestID("first")))
			release, again := s.releases()[0], s.acquires()[1]
			equal(t, "complete_job", release.request.GetCompleteJob(), false)
			equal(t, "the outcome", release.request.GetOutcome().GetKind(), leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED)
			equal(t, "when it stood again", again.at, release.at)
			equal(t, "whether it reused the request id", again.request.GetRequestId() == "first", false)
			equal(t, "whether the work's error was logged", s.logged(errWork.Error()) == 1, result == errWork) //nolint:errorlint // It is the very value.
		})
	}
}

func TestLeadEndsAfterAHandoverIfTheJobIsDoneOrTheCallerHasGone(t *testing.T) {
	for _, completes := range []bool{true, false} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			ctx, shutDown := context.WithCancel(t.Context())
			defer shutDown()
			err := c.Lead(ctx, "job", func(ctx context.Context, lease *client.Lease) error {
				s.askToStop(1)
				<-ctx.Done()
				if completes {
					return lease.Complete(lease.Context())
				}
				shutDown()
				return nil
			}, client.JobKey("today"))
			equal(t, "the result", err, ctx.Err())
			equal(t, "acquires", len(s.acquires()), 1)
		})
	}
}

// A process that takes over a request id inherits its handover.
func TestLeadDoesNotStartWorkThatIsAskedToStopAlready(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		s.askToStop(1)
		must(t, c.Lead(t.Context(), "job", func(_ context.Context, lease *client.Lease) error {
			equal(t, "the generation that works", lease.Generation(), 2)
			return nil
		}))
		equal(t, "releases", len(s.releases()), 2)
	})
}

func TestAHandoverOfAnyLeaseAsksAJointHandleToStop(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "accounts", client.Also("ledger"))
		s.askToStop(lease.Also()[0].Generation)
		select {
		case <-lease.Handover():
		case <-time.After(time.Minute):
			t.Fatal("the holder was not asked to stop")
		}
	})
}

func TestALeaseThatIsHandedOverWhileAnotherIsAwaitedIsGivenBack(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.number == 2 {
				s.askToStop(1)
				return call.hang()
			}
			return nil
		})
		lease := acquire(t, c, "accounts", client.Also("ledger"), client.Wait(time.Hour))
		equal(t, "whether the first tenure was kept", lease.Generation() == 1, false)
		released := func(call releaseCall) bool { return call.request.GetGeneration() == 1 }
		equal(t, "whether it was released", slices.ContainsFunc(s.releases(), released), true)
	})
}
