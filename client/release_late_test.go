package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
)

func TestLeadReleasesALostTenureAsSoonAsALongOutageEnds(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		const recovery = 10 * time.Minute
		down := func(at time.Duration) error {
			if at > 0 && at < recovery {
				return errUnavailable
			}
			return nil
		}
		on(s, func(call acquireCall) error { return down(call.at) })
		on(s, func(call renewCall) error { return down(call.at) })
		on(s, func(call releaseCall) error { return down(call.at) })
		must(t, c.Lead(t.Context(), "job", func(ctx context.Context, lease *client.Lease) error {
			if lease.Generation() == 1 {
				<-ctx.Done()
			}
			return nil
		}))
		time.Sleep(time.Minute)
		var answered []time.Duration
		for _, release := range s.releases() {
			if release.request.GetGeneration() == 1 && release.at >= recovery {
				answered = append(answered, release.at.Truncate(time.Second))
			}
		}
		equal(t, "releases of the lost tenure after the outage", answered, []time.Duration{recovery})
	})
}

func TestALateReleaseHoldsUpNoShutdown(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(renewCall) error { return errUnavailable })
		on(s, func(call releaseCall) error { return call.hang() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		wantError(t, c.Lead(ctx, "job", func(context.Context, *client.Lease) error { <-ctx.Done(); return nil }), context.DeadlineExceeded)
		must(t, c.Close())
		equal(t, "the end", s.now(), time.Minute+time.Second)
	})
}

// The service would answer the id with the same tenure, and the late release would end it under the new work.
func TestARequestIDDoesNotGetBackATenureThatIsBeingReleased(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(releaseCall) error { return errUnavailable })
		must(t, c.Lead(t.Context(), "job", func(context.Context, *client.Lease) error { return nil }, client.RequestID("pod"), client.Also("ledger")))
		for _, name := range []string{"job", "ledger"} {
			_, err := c.Acquire(t.Context(), name, client.RequestID("pod"))
			wantError(t, err, client.ErrLost)
		}
		acquire(t, c, "other", client.RequestID("pod"))
		acquire(t, c, "job", client.RequestID("next"))
	})
}
