package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/wire"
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

func TestLeadReturnsAFailedReleaseOnlyIfItHadAJobToComplete(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(releaseCall) error { return errUnavailable })
		must(t, c.Lead(t.Context(), "job", noWork))
		equal(t, "reports", s.logged("was not released"), 1)
		wantError(t, c.Lead(t.Context(), "job", noWork, client.JobKey("today")), client.ErrUnknownOutcome)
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

func TestLeadLeavesTheJobOfInterruptedWorkOpen(t *testing.T) {
	for name, test := range map[string]struct {
		jobKey    string
		completes bool
		want      error
	}{
		"with a job key":        {"today", false, context.Canceled},
		"completed by the work": {"today", true, nil},
		"without a job key":     {"", false, nil},
	} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			ctx, cancel := context.WithCancel(t.Context())
			err := c.Lead(ctx, "job", func(_ context.Context, lease *client.Lease) error {
				cancel()
				if test.completes {
					return lease.Complete(lease.Context())
				}
				return nil
			}, client.JobKey(test.jobKey))
			equal(t, name+": the result", err, test.want)
			equal(t, name+": complete_job", s.releases()[0].request.GetCompleteJob(), test.completes)
		})
	}
}

func TestLeadLogsWhatItDropsAndBacksOffUntilATenureLasts(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		const losses, lasting = 10, 9
		on(s, func(call renewCall) error {
			if call.request.GetGeneration() == lasting && call.at < s.acquires()[lasting-1].at+time.Minute {
				return nil
			}
			return errLeaseLost
		})
		must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
			if lease.Generation() > losses {
				return nil
			}
			<-ctx.Done()
			return errWork
		}))
		equal(t, "reports of the work's error", s.logged(errWork.Error()), losses)
		for index, seconds := range []float64{0.5, 1, 2, 4, 8, 16, 30, 30, 0.5, 1} {
			paused := (s.acquires()[index+1].at - s.releases()[index].at).Seconds()
			if paused < 0.8*seconds || paused > seconds {
				t.Errorf("paused %v s after loss %d, want about %v s", paused, index+1, seconds)
			}
		}
	})
}

func TestLeadSaysOnceThatTheLeaseIsDisabledAndWhy(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(acquireCall) error { time.Sleep(time.Hour); return nil })
		time.AfterFunc(time.Minute, func() { s.disable("the ledger is moving") })
		time.AfterFunc(30*time.Minute, func() { s.disable("") })
		var seen []client.Status
		must(t, c.Lead(t.Context(), "job", noWork, client.OnStatus(func(status client.Status, err error) {
			seen = append(seen, status)
			equal(t, "ErrDisabled", errors.Is(err, client.ErrDisabled), status == client.Disabled)
		})))
		equal(t, "the statuses", seen, []client.Status{client.Standby, client.Disabled, client.Standby, client.Leading})
		equal(t, "reports", s.logged("the ledger is moving"), 1)
	})
}

func TestLeadSitsOutABanUnlessItsWaitIsLimited(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call acquireCall) error {
			if call.at < time.Hour {
				return wire.Errorf(wire.HolderBanned, "banned for a bad disk")
			}
			return nil
		})
		wantError(t, c.Lead(t.Context(), "job", noWork, client.Wait(time.Minute)), client.ErrDisabled)
		must(t, c.Lead(t.Context(), "job", noWork))
		equal(t, "reports", s.logged("a bad disk"), 1)
		if s.now() > time.Hour+5*time.Second || len(s.acquires()) > 1000 {
			t.Fatalf("led at %v, after %d requests", s.now(), len(s.acquires()))
		}
	})
}

func noWork(context.Context, *client.Lease) error { return nil }
