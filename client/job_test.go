package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// The clock of these tests starts at midnight on 1 January 2000.
func TestOncePerWaitsOutAnEarlyTimer(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		time.Sleep(24*time.Hour - 3*time.Second)
		must(t, c.Lead(t.Context(), "job", func(_ context.Context, lease *client.Lease) error {
			equal(t, "the key", lease.JobKey(), "2000-01-02")
			return nil
		}, client.OncePer("day", nil)))
		sent := s.acquires()[0]
		equal(t, "sent at", sent.at, 24*time.Hour)
		equal(t, "the slot's end", sent.request.GetSlot().GetNextTime().AsTime().Format(time.RFC3339), "2000-01-03T00:00:00Z")
		equal(t, "complete_job", s.releases()[0].request.GetCompleteJob(), true)
	})
}

func TestOncePerSkipsWhatIsHeldDoneOrSuperseded(t *testing.T) {
	for reason, want := range map[wire.Reason]error{
		wire.LeaseHeld: client.ErrHeld, wire.JobCompleted: client.ErrJobCompleted, wire.SlotSuperseded: client.ErrJobCompleted,
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(acquireCall) error { return wire.Errorf(reason, "refused") })
			work := func(context.Context, *client.Lease) error { return errWork }
			wantError(t, c.Lead(t.Context(), "job", work, client.OncePer("5m", nil), client.Wait(0)), want)
			equal(t, "the time taken", s.now(), 0)
		})
	}
}

func TestOncePerRefusesWhatHostsCouldDisagreeOn(t *testing.T) {
	scripted(t, func(t *testing.T, _ *script, c *client.Client) {
		for _, options := range [][]client.LeaseOption{
			{client.OncePer("7m", nil)}, {client.OncePer("day", time.Local)}, {client.OncePer("day", nil), client.JobKey("today")},
		} {
			_, err := c.Acquire(t.Context(), "job", options...)
			wantError(t, err, client.ErrInvalid)
		}
	})
}

func TestLeadReportsItsOutcome(t *testing.T) {
	untilStopped := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for _, test := range []struct {
		kind, text string
		work       func(ctx context.Context, cancel func()) error
	}{
		{"COMPLETED", "", func(context.Context, func()) error { return nil }},
		{"FAILED", "the work failed", func(context.Context, func()) error { return errWork }},
		{"FAILED", "?" + strings.Repeat("x", 1023), func(context.Context, func()) error { return errors.New("\xff" + strings.Repeat("x", 5<<20)) }},
		{"FAILED", "the work panicked", func(context.Context, func()) error { panic("broken") }},
		{"STOPPED", "context canceled", func(_ context.Context, cancel func()) error { cancel(); return nil }},
		{"TIMED_OUT", "context deadline exceeded", func(ctx context.Context, _ func()) error { return untilStopped(ctx) }},
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			func() {
				defer func() { _ = recover() }()
				_ = c.Lead(ctx, "job", func(ctx context.Context, _ *client.Lease) error { return test.work(ctx, cancel) })
			}()
			outcome := s.releases()[0].request.GetOutcome()
			equal(t, "the outcome", []string{outcome.GetKind().String(), outcome.GetError()}, []string{"OUTCOME_KIND_" + test.kind, test.text})
		})
	}
}

func TestLeadReportsALossAsAStop(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { return errLeaseLost })
		must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
			if lease.Generation() == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		outcome := s.releases()[0].request.GetOutcome()
		equal(t, "the kind", outcome.GetKind(), leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED)
		equal(t, "the error", outcome.GetError(), errLeaseLost.Error())
	})
}
