package client

import (
	"context"
	"fmt"
	"time"

	"github.com/leasedhq/leased/internal/endpoints"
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
)

func (s Status) String() string {
	switch s {
	case Standby:
		return "standing by"
	case Unreachable:
		return "unreachable"
	case Leading:
		return "leading"
	default:
		return fmt.Sprintf("Status(%d)", int(s))
	}
}

// standbyDelay is far longer than the grant of a free lease takes, so that such
// a grant is not announced as a wait.
const standbyDelay = 200 * time.Millisecond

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

// reportStandby runs beside one attempt, until stop is called. A queued request
// gets no reply, so the evidence is that its instance passes a health check.
func (a *acquisition) reportStandby(ctx context.Context, connection *endpoints.Connection) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pause(ctx, standbyDelay) {
			if connection.Probe(ctx) == nil {
				a.report(Standby, nil)
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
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
