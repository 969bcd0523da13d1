package client

import (
	"context"
	"math/rand/v2"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
)

// longestRenewalTurn covers waiting for a primary and then for a majority, 2 s
// each after a MongoDB failover.
const longestRenewalTurn = 5 * time.Second

// grant is what an Acquire or a Renew gave. Its durations count from sent: only
// the sending of a request is known to precede its effect.
type grant struct {
	generation           int64
	sent                 time.Time
	renewAfter, validFor time.Duration
	// handover says that an operator asks the holder to stop.
	handover bool
}

func newGrant(lease *leasedv1.Lease, sent time.Time, settings *leaseSettings) grant {
	validFor := lease.GetValidFor().AsDuration()
	if settings.guard > 0 {
		validFor = settings.ttl - settings.guard
	}
	return grant{
		generation: lease.GetGeneration(), sent: sent, renewAfter: lease.GetRenewAfter().AsDuration(), validFor: validFor,
		handover: lease.GetHandover() != nil,
	}
}

func (g grant) deadline() time.Time { return g.sent.Add(g.validFor) }

func (g grant) untilRenewal() time.Duration { return jitter(g.renewAfter) - time.Since(g.sent) }

// jitter takes off up to a fifth, so that what began together drifts apart.
func jitter(duration time.Duration) time.Duration { return duration - rand.N(duration/5+1) }

// renewalCall leaves time for three attempts between a renewal's turn and the deadline.
func renewalCall(name string, ttl time.Duration) endpoints.Call {
	return endpoints.Call{Key: name, Timeout: min(ttl/3, longestRenewalTurn)}
}

// renew counts from the attempt that succeeded. Renew has no request id and is never
// replayed, so each attempt is a request of its own. Counting from the first would
// leave a lease that has just outlasted an outage almost no time.
func (c *Client) renew(ctx context.Context, call endpoints.Call, request *leasedv1.RenewRequest, settings *leaseSettings) (grant, error) {
	return endpoints.Overlap(ctx, c.pool, call, func(open context.Context, connection *endpoints.Connection) (grant, error) {
		attempt, cancel := context.WithTimeout(open, settings.ttl)
		defer cancel()
		sent := time.Now()
		response, err := connection.Leases.Renew(attempt, request)
		if err == nil || ctx.Err() == nil {
			c.telemetry.renewed(err)
		}
		return newGrant(response.GetLease(), sent, settings), err
	})
}
