package leasectl

import (
	"cmp"
	"errors"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/supervise"
)

// errMaxRuntime is why a command that ran for too long was stopped.
var errMaxRuntime = errors.New("it reached --max-runtime")

// outcomeOf says how a command ended, for the history. err is what kept it from
// starting or cut it short.
func outcomeOf(result supervise.Result, err error) *leasedv1.Outcome {
	outcome := &leasedv1.Outcome{Signal: supervise.SignalName(cmp.Or(result.KilledBy, result.Signal))}
	if result.KilledBy == 0 {
		outcome.ExitStatus = int32(result.Status) //nolint:gosec // An exit status is one byte.
	}
	if err != nil {
		outcome.Error = err.Error()
	}
	switch {
	case errors.Is(err, errMaxRuntime):
		outcome.Kind = leasedv1.OutcomeKind_OUTCOME_KIND_TIMED_OUT
	case errors.Is(err, errStopped) || outcome.GetSignal() != "":
		outcome.Kind = leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED
	case err != nil || result.Status != 0:
		outcome.Kind = leasedv1.OutcomeKind_OUTCOME_KIND_FAILED
	default:
		outcome.Kind = leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED
	}
	return outcome
}
