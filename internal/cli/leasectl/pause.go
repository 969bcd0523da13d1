package leasectl

import (
	"fmt"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/cli/supervise"
)

// LongestPause is the most that --pause-for takes. It equals the longest TTL.
const LongestPause = 24 * time.Hour

func (r *runner) notePause(lease *client.Lease, begun bool) {
	if begun {
		r.print.Notef("paused the command for up to %v: no renewal of %s succeeded in time", r.job.PauseFor, lease.Name())
		return
	}
	r.print.Notef("resumed the command: %s is renewed", lease.Name())
}

// pauseEnd says why a paused command was killed. cause is that of its context, or nil.
func (r *runner) pauseEnd(cause error, result supervise.Result) error {
	switch {
	case cause != nil:
		return fmt.Errorf("the paused command was killed: %w", cause)
	case result.Signal != 0:
		return fmt.Errorf("the paused command was killed: it was told to end (%v), and may not run to clean up", result.Signal)
	default:
		return fmt.Errorf("the paused command was killed: %w: no renewal succeeded within --pause-for %v", client.ErrLost, r.job.PauseFor)
	}
}
