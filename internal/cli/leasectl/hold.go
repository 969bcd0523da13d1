package leasectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/supervise"
	"github.com/leasedhq/leased/internal/wire"
)

// lastCallTimeout is ample for a healthy service, and short enough for a user who
// has asked leasectl to end.
const lastCallTimeout = 2 * time.Second

// hold runs the command for one tenure, and reports whether a signal has asked leasectl to end.
func (r *runner) hold(ctx context.Context, lease *client.Lease) (signalled bool, err error) {
	result, err := r.start(ctx, lease)
	if result.Leftovers {
		r.print.Notef("stopped the processes that the command left behind")
	}
	signal := r.conclude(ctx, func(ctx context.Context) {
		switch {
		case err != nil:
		case result.Yielded:
			err = r.makeWay(ctx, lease, result)
			return
		case result.Status == 0 && r.job.JobKey != "" && result.Signal != 0:
			lease.Report(outcomeOf(result, nil))
			err = r.leaveJob(ctx, lease, result.Signal)
			return
		case result.Status == 0 && r.job.JobKey != "":
			if err = r.complete(ctx, lease); !errors.Is(err, errStopped) {
				return
			}
		default:
			err = r.checkNotLost(ctx, lease)
		}
		lease.Report(outcomeOf(result, err))
		r.release(ctx, lease)
	})
	signalled = result.Signal != 0 || signal != 0
	r.signalled = signalled
	switch {
	case errors.Is(err, errStopped):
		return signalled, &ExitError{exitStopped, err}
	case err != nil:
		return signalled, err
	default:
		return signalled, &ExitError{Code: result.Status}
	}
}

// errStopped marks a run whose exit status cannot be trusted.
var errStopped = errors.New("the run was cut short")

// start fetches the tenure's URI and then supervises the command.
func (r *runner) start(ctx context.Context, lease *client.Lease) (supervise.Result, error) {
	var variables []string
	var err error
	code := interruptible(ctx, r.signals, func(ctx context.Context) { variables, err = r.uriVariables(ctx, lease) })
	if code != 0 {
		return supervise.Result{Signal: syscall.Signal(code - 128)}, &ExitError{Code: code}
	}
	if err != nil {
		return supervise.Result{}, err
	}
	return r.supervise(lease, variables)
}

func (r *runner) supervise(lease *client.Lease, uriVariables []string) (supervise.Result, error) {
	ctx := lease.Context()
	if limit := r.job.MaxRuntime; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w %v", errMaxRuntime, limit))
		defer cancel()
	}
	paused := false
	result, err := supervise.Run(ctx, supervise.Command{
		Arguments: r.job.Arguments, Deadline: lease.Deadline, Grace: r.job.Grace, Signals: r.signals,
		Yield: lease.Handover(),
		Environment: slices.Concat(inheritedEnvironment(), r.environment, uriVariables, r.job.seatAndAlsoVariables(lease), []string{
			EnvName + "=" + lease.Name(),
			EnvGeneration + "=" + strconv.FormatInt(lease.Generation(), 10),
			envJobKey + "=" + r.job.JobKey,
		}),
		PauseFor: r.job.PauseFor,
		OnPause: func(begun bool) {
			paused = begun
			r.notePause(lease, begun)
		},
		OnOutlived: func() { r.print.Notef("the command has ended; waiting for the rest of its process group") },
	})
	if result.Interrupted {
		cause := cmp.Or(context.Cause(ctx), fmt.Errorf("%w: no renewal succeeded in time", client.ErrLost))
		if paused {
			cause = r.pauseEnd(context.Cause(ctx), result)
		}
		err = fmt.Errorf("%w: %w", errStopped, cause)
	}
	return result, err
}

// conclude is interruptible for a tenure's last calls, which a signal only hurries:
// one sent to every process can end the command before it reaches leasectl.
func (r *runner) conclude(ctx context.Context, work func(context.Context)) int {
	patient, cancel := context.WithCancel(ctx)
	defer cancel()
	return interruptible(ctx, r.signals, func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { time.AfterFunc(lastCallTimeout, cancel) })()
		work(patient)
	})
}

// checkNotLost finds an early end that came after the last renewal: a revoke, another's
// release, or an expiry while this machine slept. The command may have failed because
// of it, or have overlapped with a successor. An expiry that is found only after the
// deadline came after the command's end, since that was within the deadline.
func (r *runner) checkNotLost(ctx context.Context, lease *client.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, lastCallTimeout)
	defer cancel()
	for _, tenure := range tenuresOf(lease) {
		call := r.call(tenure.Name)
		call.OnUnreachable = nil
		request := &leasedv1.RenewRequest{Name: tenure.Name, Generation: tenure.Generation}
		_, err := send(ctx, r.Session, call, leasedv1.LeaseServiceClient.Renew, request)
		if wire.ReasonOf(err) != wire.LeaseLost {
			continue
		}
		if deadline, _ := lease.Deadline(); time.Now().Before(deadline) || wire.FromError(err).Details["end_reason"] == "REVOKED" {
			return fmt.Errorf("%w: lease %q: %w", errStopped, tenure.Name, err)
		}
	}
	return nil
}

// complete keeps trying for as long as the tenure lasts, and then in the background: giving up would repeat the job.
func (r *runner) complete(ctx context.Context, lease *client.Lease) error {
	deadline, _ := lease.Deadline()
	deadline = deadline.Add(r.job.PauseFor)
	for {
		switch err := lease.Complete(ctx); {
		case err == nil:
			return nil
		case errors.Is(err, client.ErrLost):
			return fmt.Errorf("%w: the command succeeded, but too late to complete its job: %w", errStopped, err)
		case !errors.Is(err, client.ErrUnknownOutcome) || ctx.Err() != nil:
			return fmt.Errorf("the command succeeded, but its job may run again: %w", err)
		case time.Now().After(deadline):
			r.print.Notef("could not complete job %s yet; still trying", lease.JobKey())
			r.late.running.Go(func() { keepTrying(r.late.ctx, lease.Complete) })
			return fmt.Errorf("the command succeeded, but its job may run again: %w", err)
		}
	}
}

// leaveJob releases the tenure of a command that exited 0 after it was told to stop.
// That is a success only if the command completed the job itself.
func (r *runner) leaveJob(ctx context.Context, lease *client.Lease, signal syscall.Signal) error {
	lost := r.checkNotLost(ctx, lease)
	r.release(ctx, lease)
	switch {
	case r.completedJob(ctx, lease):
		return nil
	case lost != nil:
		return lost
	default:
		return &ExitError{128 + int(signal), fmt.Errorf("the command was told to stop (%v), so its exit does not complete job %s", signal, r.job.JobKey)}
	}
}

// makeWay releases the tenure of a command that was stopped for a handover. As after a
// signal, only a command that completed its job itself has succeeded.
func (r *runner) makeWay(ctx context.Context, lease *client.Lease, result supervise.Result) error {
	stopped := cmp.Or(r.checkNotLost(ctx, lease), fmt.Errorf("%w: %w", errStopped, client.ErrHandover))
	lease.Report(outcomeOf(result, stopped))
	r.release(ctx, lease)
	if result.Status == 0 && r.job.JobKey != "" && r.completedJob(ctx, lease) {
		return nil
	}
	return stopped
}

// completedJob reports whether an ended tenure is known to have completed its job.
func (r *runner) completedJob(ctx context.Context, lease *client.Lease) bool {
	ctx, cancel := context.WithTimeout(ctx, lastCallTimeout)
	defer cancel()
	call := r.call(lease.Name())
	call.OnUnreachable = nil
	response, err := send(ctx, r.Session, call, leasedv1.LeaseServiceClient.History, &leasedv1.HistoryRequest{Name: lease.Name()})
	return err == nil && slices.ContainsFunc(response.GetTenures(), func(tenure *leasedv1.PastTenure) bool {
		return tenure.GetLease().GetGeneration() == lease.Generation() && tenure.GetJobCompleted()
	})
}
