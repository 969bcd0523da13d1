package leasectl

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/supervise"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// longestStandDown bounds the pause before a restart, which lets a healthier host get ahead.
	longestStandDown = time.Second
	// banRetryInterval is how often a banned standby asks again, since a ban can be lifted early.
	banRetryInterval = 2 * time.Second
)

// Job is a command to run while holding a lease.
type Job struct {
	Claim
	Arguments []string
	// Grace is the time from TERM to KILL.
	Grace time.Duration
	// PauseFor is how long the command may be suspended while renewals fail. Zero ends it instead.
	PauseFor time.Duration
	// MaxRuntime limits each start of the command. Zero is no limit.
	MaxRuntime time.Duration
	// Restart stands for the lease again after a loss, a handover or MaxRuntime, and sits out a ban.
	Restart bool
	// Quiet says nothing when another host has done the job or is doing it.
	Quiet bool
	// URIVariable, if set, names a variable that must get the tenure's connection string.
	URIVariable string

	// slot goes with JobKey if the job has a schedule or a period.
	slot *leasedv1.Slot
	// notBefore is the start of the job's period.
	notBefore time.Time
}

func (j Job) check() error {
	if err := j.Claim.check(); err != nil {
		return err
	}
	// TERM then comes 0.4 TTL after the last renewal, which leaves the next, due
	// at a sixth, time to succeed.
	if j.Grace > j.TTL/2 {
		return Usagef("--grace %v does not fit --ttl %v: it can be at most half, %v", j.Grace, j.TTL, j.TTL/2)
	}
	if !supervise.Supported {
		return fmt.Errorf("run needs process groups, which %s does not have", runtime.GOOS)
	}
	_, err := supervise.Find(j.Arguments[0])
	return err
}

// Run waits for the lease, runs the command, and releases the lease once nothing
// of the command is left. Its error is an *ExitError.
func (s *Session) Run(ctx context.Context, job Job) error {
	return s.withRunner(ctx, job, func(r *runner) error { return r.run(ctx) })
}

// runExit gives the result of a run its exit code.
func runExit(err error) *ExitError {
	switch {
	case err == nil:
		return &ExitError{}
	case errors.Is(err, supervise.ErrNotFound):
		return &ExitError{exitNotFound, err}
	case errors.Is(err, supervise.ErrNotRunnable):
		return &ExitError{exitNotRunnable, err}
	default:
		return classify(err, exitRunFailed)
	}
}

type runner struct {
	*Session
	job         Job
	client      *client.Client
	signals     <-chan os.Signal
	environment []string
	uri         uriSettings
	late        lateReleases
	// signalled is whether a signal has asked leasectl to end.
	signalled bool
}

// withRunner checks the job and prepares what each of its tenures needs. Its error is an *ExitError.
func (s *Session) withRunner(ctx context.Context, job Job, work func(*runner) error) (err error) {
	defer func() { err = runExit(err) }()
	if err := job.check(); err != nil {
		return err
	}
	uri, err := readURISettings(job.URIVariable, s.connection.CAFile)
	if err != nil {
		return err
	}
	if err := s.refuseNesting(ctx, job.Claim); err != nil {
		return err
	}
	environment, err := s.connection.environment()
	if err != nil {
		return err
	}
	if outer := enclosingTenures(); len(outer) > 0 {
		environment = append(environment, envOuterTenures+"="+outer.Encode())
	}
	leases, err := client.New(s.addresses,
		client.TLS(s.config.TLS), client.Credential(s.config.Credential), client.RetryFor(s.connection.Timeout))
	if err != nil {
		return err
	}
	defer func() { _ = leases.Close() }()
	r := &runner{Session: s, job: job, client: leases, signals: supervise.CatchSignals(), environment: environment, uri: uri}
	r.late.ctx, r.late.cancel = context.WithCancel(ctx)
	defer r.finishReleases(ctx)
	return work(r)
}

func (r *runner) run(ctx context.Context) error {
	job := r.job
	for delay := time.Until(job.notBefore); ; delay = rand.N(min(wire.RenewAfter(job.TTL), longestStandDown)) {
		lease, signal, err := r.acquire(ctx, func(ctx context.Context) (*client.Lease, error) {
			pause(ctx, delay)
			return r.stand(ctx)
		})
		switch {
		case signal != 0:
			return &ExitError{Code: signal}
		case errors.Is(err, client.ErrJobCompleted):
			if !job.Quiet {
				r.print.Notef("nothing to do: %v", err)
			}
			return nil
		case errors.Is(err, client.ErrHeld) && job.Quiet && job.Wait == 0:
			return &ExitError{Code: exitNotAcquired}
		case err != nil:
			return acquireError(err)
		}
		signalled, err := r.hold(ctx, lease)
		if !job.Restart || signalled || !errors.Is(runExit(err).Err, errStopped) {
			return err
		}
		r.print.Notef("%v; waiting for the lease again", err)
		r.job.RequestID = ""
	}
}

// acquire runs obtain until a signal to end comes, whose exit code it then returns in place of a lease.
func (r *runner) acquire(ctx context.Context, obtain func(context.Context) (*client.Lease, error)) (lease *client.Lease, signal int, err error) {
	signal = interruptible(ctx, r.signals, func(ctx context.Context) { lease, err = obtain(ctx) })
	if signal == 0 {
		return lease, 0, err
	}
	r.signalled = true
	if err == nil {
		lease.Report(outcomeOf(supervise.Result{Signal: syscall.Signal(signal - 128)}, nil))
		r.conclude(ctx, func(ctx context.Context) { r.release(ctx, lease) })
	}
	return nil, signal, nil
}

// request asks for the lease once.
func (r *runner) request(ctx context.Context, job Job, wait time.Duration, overrides ...client.LeaseOption) (*client.Lease, error) {
	options := []client.LeaseOption{
		client.Holder(job.Holder), client.TTL(job.TTL), client.Seats(job.Seats), client.Also(job.Also...),
		client.Wait(wait), client.Value(job.Value), client.LockDelay(job.LockDelay),
		client.JobKey(job.JobKey), client.Slot(job.slot), client.RequestID(job.RequestID), client.OnStatus(r.report),
		client.Overtime(endpoints.Overtime{Limit: job.PauseFor}),
	}
	lease, err := r.client.Acquire(ctx, job.Name, append(options, overrides...)...)
	return lease, explainVersion(err)
}

// stand asks for the lease. With Restart it sits out a ban, for as long as the wait allows.
func (r *runner) stand(ctx context.Context) (*client.Lease, error) {
	job := r.job
	end := time.Now().Add(job.Wait)
	for announced := ""; ; {
		wait := client.Forever
		if job.Wait < Forever {
			wait = max(0, time.Until(end))
		}
		lease, err := r.request(ctx, job, wait)
		if !job.Restart || wait == 0 || wire.ReasonOf(err) != wire.HolderBanned {
			return lease, err
		}
		if err.Error() != announced {
			announced = err.Error()
			r.print.Notef("waiting for the ban to end: %v", err)
		}
		// The service would answer the same id with the same refusal.
		job.RequestID = ""
		pause(ctx, min(banRetryInterval, time.Until(end)))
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

func (r *runner) report(status client.Status, err error) {
	switch {
	case status == client.Unreachable:
		r.noteOutage(err)
	case status == client.Disabled:
		r.print.Notef("waiting for an operator: %v", err)
	// Waiting is routine under cron, which mails whatever is printed.
	case status == client.Standby && r.print.Interactive && !r.job.Quiet:
		r.print.Notef("waiting for %s", strings.Join(r.job.names(), " and "))
	}
}
