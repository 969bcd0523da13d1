package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/endpoints"
)

func overtime(limit time.Duration) client.LeaseOption {
	return client.Overtime(endpoints.Overtime{Limit: limit})
}

// The service waits 5 s after an outage. Here one instance recovers, and whatever was
// sent before that, or to the others, hangs.
func TestAHolderInOvertimeRenewsWithinTheServicesGrace(t *testing.T) {
	for recovery := time.Minute; recovery < time.Minute+6*time.Second; recovery += 400 * time.Millisecond {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(call renewCall) error {
				if call.at < recovery || call.instance != addresses[0] {
					return call.hang()
				}
				return nil
			})
			lease := acquire(t, c, "job", overtime(5*time.Minute))
			time.Sleep(recovery)
			deadline, moved := lease.Deadline()
			equal(t, "the deadline in the outage", deadline.Sub(s.started), 27*time.Second)
			select {
			case <-moved:
			case <-time.After(5 * time.Second):
				t.Fatalf("no renewal within 5 s of a recovery at %v", recovery)
			}
			must(t, lease.Context().Err())
		})
	}
}

func TestOvertimeEndsWithItsLimitOrTheTenure(t *testing.T) {
	for lostAt, want := range map[time.Duration]time.Duration{time.Hour: 87 * time.Second, 40 * time.Second: 40 * time.Second} {
		scripted(t, func(t *testing.T, s *script, c *client.Client) {
			on(s, func(call renewCall) error {
				if call.at >= lostAt {
					return errLeaseLost
				}
				return errUnavailable
			})
			lease := acquire(t, c, "job", overtime(time.Minute))
			<-lease.Context().Done()
			wantError(t, context.Cause(lease.Context()), client.ErrLost)
			equal(t, "the end", s.now().Truncate(time.Second), want)
		})
	}
}
