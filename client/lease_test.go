package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/wire"
)

func TestRenewalsComeAtASixthOfTheTTLWithJitter(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "job")
		time.Sleep(5 * time.Minute)
		must(t, lease.Context().Err())
		gaps, previous := map[time.Duration]bool{}, time.Duration(0)
		for _, renewal := range s.renewals() {
			gap := renewal.at - previous
			if gap < 4*time.Second || gap > 5*time.Second {
				t.Fatalf("a renewal came after %v", gap)
			}
			gaps[gap], previous = true, renewal.at
		}
		if len(gaps) < 50 {
			t.Fatalf("only %d different gaps", len(gaps))
		}
	})
}

func TestDeadlineCountsFromTheFirstSendingWhileCallsHang(t *testing.T) {
	for guard, want := range map[time.Duration]time.Duration{0: 27 * time.Second, 10 * time.Second: 20 * time.Second} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(call acquireCall) error {
				time.Sleep(time.Second)
				if call.number == 1 {
					return errUnavailable
				}
				return nil
			})
			on(s, renewCall.hang)
			lease := acquire(t, c, "job", client.Guard(guard))
			<-lease.Context().Done()
			equal(t, "the end of the context", s.now(), want)
			wantError(t, context.Cause(lease.Context()), client.ErrLost)
			wantError(t, context.Cause(lease.Context()), client.ErrUnavailable)
		})
	}
}

func TestSlowRenewalMovesTheDeadlineFromItsSending(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { time.Sleep(3 * time.Second); return nil })
		lease := acquire(t, c, "job")
		first, moved := lease.Deadline()
		equal(t, "the first deadline", first.Sub(s.started), 27*time.Second)
		<-moved
		second, _ := lease.Deadline()
		equal(t, "the second deadline", second.Sub(s.started), s.renewals()[0].at+27*time.Second)
	})
}

func TestRenewalAfterAnOutageCountsFromTheAttemptThatSucceeded(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call renewCall) error {
			if time.Sleep(2 * time.Second); call.at < 20*time.Second {
				return errUnavailable
			}
			return nil
		})
		lease := acquire(t, c, "job")
		_, moved := lease.Deadline()
		<-moved
		deadline, _ := lease.Deadline()
		equal(t, "the time left", time.Until(deadline), 25*time.Second)
	})
}

func TestSlowRenewalStaysOpenBesideTheNext(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { time.Sleep(8 * time.Second); return nil })
		lease := acquire(t, c, "job")
		time.Sleep(2 * time.Minute)
		must(t, context.Cause(lease.Context()))
		equal(t, "the time between attempts", s.renewals()[1].at-s.renewals()[0].at, 5*time.Second)
		must(t, lease.Release(t.Context()))
		time.Sleep(time.Minute)
	})
}

func TestDefaultTTLOutlastsAFrozenPrimary(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		// The worst moment to begin is just before a renewal.
		on(s, func(call renewCall) error {
			if call.at < s.renewals()[0].at+21*time.Second {
				time.Sleep(100 * time.Millisecond)
				return errUnavailable
			}
			return nil
		})
		lease := acquire(t, c, "job")
		time.Sleep(2 * time.Minute)
		must(t, context.Cause(lease.Context()))
	})
}

func TestReportedLossEndsTheContextAtOnce(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { return errLeaseLost })
		lease := acquire(t, c, "job")
		<-lease.Context().Done()
		equal(t, "the end of the context", s.now(), s.renewals()[0].at)
		refusal, _ := errors.AsType[*client.Error](context.Cause(lease.Context()))
		equal(t, "the end reason", refusal.Details["end_reason"], "REVOKED")

		_, err := lease.Write(t.Context(), insert)
		wantError(t, err, client.ErrLost)
		wantError(t, lease.SetValue(t.Context(), "v"), client.ErrLost)
		must(t, lease.Release(t.Context()))
		time.Sleep(time.Minute)
		equal(t, "renewals, writes and releases", []int{len(s.renewals()), len(s.writes()), len(s.releases())}, []int{1, 0, 1})
	})
}

func TestRefusedRenewalIsTriedAgainUntilTheDeadline(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call renewCall) error {
			if call.at < 20*time.Second || call.at > time.Minute {
				return wire.Errorf(wire.Unauthenticated, "unknown credential")
			}
			return nil
		})
		lease := acquire(t, c, "job")
		<-lease.Context().Done()
		if s.now() < time.Minute {
			t.Fatalf("lost after %v, though the credential worked again in time", s.now())
		}
		wantError(t, context.Cause(lease.Context()), client.ErrDenied)
	})
}

func TestSetValueWaitsItsTurnAndIsRepeated(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { time.Sleep(2 * time.Second); return nil })
		lease := acquire(t, c, "job")
		time.Sleep(5500 * time.Millisecond)
		must(t, lease.SetValue(t.Context(), "10.0.0.2"))
		renewals := s.renewals()
		equal(t, "renewals", len(renewals), 2)
		equal(t, "the return", s.now(), renewals[0].at+4*time.Second)
		time.Sleep(time.Minute)
		for _, renewal := range s.renewals()[1:] {
			equal(t, "the value", renewal.request.GetValue(), "10.0.0.2")
		}
		wantError(t, lease.SetValue(t.Context(), strings.Repeat("x", 4097)), client.ErrInvalid)
	})
}

func TestWatchdogCountsWritesAndProgress(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "job", client.Watchdog(time.Minute))
		time.Sleep(50 * time.Second)
		lease.Progress()
		time.Sleep(50 * time.Second)
		_, err := lease.Write(t.Context(), insert)
		must(t, err)
		<-lease.Context().Done()
		equal(t, "the end of the context", s.now(), 160*time.Second)
		wantError(t, context.Cause(lease.Context()), client.ErrStalled)

		renewals := len(s.renewals())
		time.Sleep(time.Minute)
		equal(t, "renewals", len(s.renewals()), renewals)
		equal(t, "releases while the work may be running", len(s.releases()), 0)
	})
}

func TestReleaseWorksWithTheLeasesOwnContextAndRepeats(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "job")
		wantError(t, lease.Complete(t.Context()), client.ErrInvalid)
		must(t, lease.Release(lease.Context()))
		must(t, lease.Release(t.Context()))
		equal(t, "releases", len(s.releases()), 1)
		wantError(t, context.Cause(lease.Context()), client.ErrReleased)
		_, err := lease.Write(t.Context(), insert)
		wantError(t, err, client.ErrLost)
	})
}

func TestCompletionStaysUnknownUnlessItsRetryIsJudged(t *testing.T) {
	denied := wire.Errorf(wire.NotAllowed, "no permission to hold")
	for _, c := range []struct{ first, second, want, not error }{
		{errUnavailable, denied, client.ErrUnknownOutcome, client.ErrDenied},
		{errUnavailable, errLeaseLost, client.ErrLost, client.ErrUnknownOutcome},
		{denied, nil, client.ErrDenied, client.ErrUnknownOutcome},
	} {
		scripted(t, func(t *testing.T, s *script, connected *client.Client) {
			on(s, func(call releaseCall) error { return []error{c.first, c.second}[call.number-1] })
			err := acquire(t, connected, "job", client.JobKey("today")).Complete(t.Context())
			if !errors.Is(err, c.want) || errors.Is(err, c.not) {
				t.Errorf("after %v and %v: got %v, want %v", c.first, c.second, err, c.want)
			}
		})
	}
}

func TestCloseEndsLeasesAndWaitersButReleasesNothing(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		lease := acquire(t, c, "job")
		on(s, acquireCall.hang)
		time.AfterFunc(time.Minute, func() { _ = c.Close() })
		_, err := c.Acquire(t.Context(), "other", client.Wait(client.Forever))
		wantError(t, err, client.ErrClosed)
		wantError(t, context.Cause(lease.Context()), client.ErrClosed)
		equal(t, "releases", len(s.releases()), 0)
	})
}
