package leasectl

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/supervise"
	"github.com/leasedhq/leased/internal/wire"
)

// longestStandDown bounds the pause before a restart, which lets a healthier host get ahead.
const longestStandDown = time.Second

// Job is a command to run while holding a lease.
type Job struct {
	Claim
	Arguments []string
	// Grace is the time from TERM to KILL.
	Grace time.Duration
	// MaxRuntime limits each start of the command. Zero is no limit.
	MaxRuntime time.Duration
	// Restart stands for the lease again after a loss or MaxRuntime.
	Restart bool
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
	err := s.run(ctx, job)
	switch {
	case err == nil:
		return nil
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
}

func (s *Session) run(ctx context.Context, job Job) error {
	if err := job.check(); err != nil {
		return err
	}
	environment, err := s.connection.environment()
	if err != nil {
		return err
	}
	leases, err := client.New(s.addresses,
		client.TLS(s.config.TLS), client.Credential(s.config.Credential), client.RetryFor(s.connection.Timeout))
	if err != nil {
		return err
	}
	defer func() { _ = leases.Close() }()
	r := &runner{Session: s, job: job, client: leases, signals: supervise.CatchSignals(), environment: environment}
	for standDown := time.Duration(0); ; standDown = rand.N(min(wire.RenewAfter(job.TTL), longestStandDown)) {
		lease, err := r.acquire(ctx, standDown)
		if errors.Is(err, client.ErrJobCompleted) {
			s.print.Notef("nothing to do: %v", err)
			return nil
		} else if err != nil {
			return err
		}
		again, err := r.hold(ctx, lease)
		if !again {
			return err
		}
		s.print.Notef("%v; waiting for the lease again", err)
		r.job.RequestID = ""
	}
}

func (r *runner) acquire(ctx context.Context, delay time.Duration) (lease *client.Lease, err error) {
	job := r.job
	if job.Wait >= Forever {
		job.Wait = client.Forever
	}
	code := interruptible(ctx, r.signals, func(ctx context.Context) {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		lease, err = r.client.Acquire(ctx, job.Name, client.Holder(job.Holder), client.TTL(job.TTL),
			client.Wait(job.Wait), client.Value(job.Value), client.LockDelay(job.LockDelay),
			client.JobKey(job.JobKey), client.RequestID(job.RequestID), client.OnStatus(r.report))
	})
	if code == 0 {
		return lease, acquireError(err)
	}
	if err == nil {
		r.conclude(ctx, func(ctx context.Context) { r.release(ctx, lease) })
	}
	return nil, &ExitError{Code: code}
}

func (r *runner) report(status client.Status, err error) {
	switch {
	case status == client.Unreachable:
		r.print.Notef("no instance answers, still trying: %v", err)
	// Waiting is routine under cron, which mails whatever is printed.
	case status == client.Standby && r.print.Interactive:
		r.print.Notef("waiting for %s", r.job.Name)
	}
}
