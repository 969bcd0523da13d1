package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
)

var errWork = errors.New("the work failed")

func TestLeadCompletesTheJobOnlyForNil(t *testing.T) {
	for _, result := range []error{nil, errWork, client.ErrLost} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			err := c.Lead(t.Context(), "job", func(context.Context, *client.Lease) error { return result }, client.JobKey("today"))
			equal(t, "the result", err, result)
			equal(t, "releases", len(s.releases()), 1)
			equal(t, "complete_job", s.releases()[0].request.GetCompleteJob(), result == nil)
		})
	}
}

func TestLeadStandsAgainAfterALossWithoutCompletingTheJob(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call renewCall) error {
			if call.at > 0 {
				return errLeaseLost
			}
			return nil
		})
		must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
			if lease.Generation() == 1 {
				<-ctx.Done()
				wantError(t, context.Cause(ctx), client.ErrLost)
			}
			return nil
		}, client.JobKey("today"), client.RequestID("first")))
		releases, again := s.releases(), s.acquires()[1]
		equal(t, "complete_job", []bool{releases[0].request.GetCompleteJob(), releases[1].request.GetCompleteJob()}, []bool{false, true})
		if again.at <= releases[0].at || again.request.GetRequestId() == "first" {
			t.Fatalf("stood again after %v as %q", again.at-releases[0].at, again.request.GetRequestId())
		}
	})
}

func TestLeadStandsAgainIfTheTenureEndedBeforeTheCompletion(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call releaseCall) error {
			if call.number == 1 {
				return errLeaseLost
			}
			return nil
		})
		runs := 0
		must(t, c.Lead(t.Context(), "job", func(context.Context, *client.Lease) error { runs++; return nil }, client.JobKey("today")))
		equal(t, "runs", runs, 2)
	})
}

func TestLeadDoesNotRepeatAJobThatItsLastWriteCompleted(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { return errLeaseLost })
		must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
			_, err := lease.WriteAndComplete(ctx, insert)
			<-ctx.Done()
			return err
		}, client.JobKey("today")))
		equal(t, "complete_job", s.writes()[0].request.GetCompleteJob(), true)
		equal(t, "requests", len(s.acquires()), 1)
	})
}

func TestLeadReportsAFailedReleaseOnlyIfItHadAJobToComplete(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(releaseCall) error { return errUnavailable })
		done := func(context.Context, *client.Lease) error { return nil }
		must(t, c.Lead(t.Context(), "job", done))
		wantError(t, c.Lead(t.Context(), "job", done, client.JobKey("today")), client.ErrUnknownOutcome)
	})
}

func TestLeadRenewsThroughTheCleanUpAndReleasesAfterIt(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		ctx, cancel := context.WithCancel(t.Context())
		err := c.Lead(ctx, "job", func(ctx context.Context, lease *client.Lease) error {
			cancel()
			time.Sleep(2 * time.Minute)
			_, err := lease.Write(lease.Context(), insert)
			must(t, err)
			return ctx.Err()
		})
		wantError(t, err, context.Canceled)
		equal(t, "the release", s.releases()[0].at, 2*time.Minute)
	})
}

func TestLeadReleasesWhenTheWorkPanics(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		defer func() {
			equal(t, "the panic", recover(), any(errWork))
			equal(t, "complete_job", s.releases()[0].request.GetCompleteJob(), false)
		}()
		must(t, c.Lead(t.Context(), "job", func(context.Context, *client.Lease) error { panic(errWork) }, client.JobKey("today")))
	})
}
