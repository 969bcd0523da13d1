package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Status is where a request for a lease stands. See [OnStatus].
type Status int

const (
	// Standby means that the request is waiting at a healthy instance.
	Standby Status = iota + 1
	// Unreachable means that no instance can serve the request. The client goes on
	// trying, but for now this process would not take over.
	Unreachable
	// Leading means that the lease was granted. Its context tells for how long.
	Leading
	// Disabled means that the request is waiting for an operator, who has disabled
	// the lease or banned this holder. Seeing the first needs the permission read.
	Disabled
)

func (s Status) String() string {
	switch s {
	case Standby:
		return "standing by"
	case Unreachable:
		return "unreachable"
	case Leading:
		return "leading"
	case Disabled:
		return "disabled"
	default:
		return fmt.Sprintf("Status(%d)", int(s))
	}
}

const (
	// standbyDelay is far longer than the grant of a free lease takes, so that such
	// a grant is not announced as a wait.
	standbyDelay = 200 * time.Millisecond

	// A waiter reads the lease's state to learn whether it is disabled. Short waits
	// cost no read, and a standby makes fewer than a holder makes renewals.
	firstStateRead    = time.Second
	stateReadInterval = 10 * time.Second
)

func (a *acquisition) report(status Status, err error) {
	if a.settings.onStatus != nil && status != a.status {
		a.status = status
		a.settings.onStatus(status, err)
	}
}

func (a *acquisition) reportUnreachable(err error) {
	a.client.telemetry.acquireFailed(ErrUnavailable)
	a.report(Unreachable, unavailable(err))
}

// reportWaiting reports Disabled if there is an operator's reason, and otherwise Standby.
func (a *acquisition) reportWaiting(disabled error) {
	if disabled == nil {
		a.disabled = nil
		a.report(Standby, nil)
		return
	}
	if a.disabled != nil && a.disabled.Error() != disabled.Error() {
		// Another reason is news, though the status is the same.
		a.status = 0
	}
	a.disabled = disabled
	a.report(Disabled, disabled)
}

// observeWait runs beside one attempt, until stop is called. A queued request
// gets no reply, so the evidence is that its instance passes a health check.
func (a *acquisition) observeWait(ctx context.Context, connection *endpoints.Connection) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pause(ctx, standbyDelay) {
			if connection.Probe(ctx) == nil {
				a.reportWaiting(a.disabled)
				a.followDisabled(ctx, connection)
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// followDisabled reports whether the lease is disabled, until ctx ends or the caller may not know.
func (a *acquisition) followDisabled(ctx context.Context, connection *endpoints.Connection) {
	for delay := firstStateRead; pause(ctx, jitter(delay)); delay = stateReadInterval {
		attempt, cancel := context.WithTimeout(ctx, endpoints.AttemptTimeout)
		response, err := connection.Leases.Get(attempt, &leasedv1.GetRequest{Name: a.name})
		cancel()
		switch {
		case wire.ReasonOf(err) == wire.NotAllowed:
			return
		case err != nil:
			// An outage shows in the queued request itself.
		case response.GetState().GetDisabled():
			reason := response.GetState().GetDisabledReason()
			refusal := wire.Errorf(wire.LeaseDisabled, "lease %q is disabled: %s", a.name, cmp.Or(reason, "no reason was given"))
			a.reportWaiting(translate(refusal.With("reason", reason)))
		default:
			a.reportWaiting(nil)
		}
	}
}

// pause reports whether the time passed before the context ended.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
