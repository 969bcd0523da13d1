package leasectl

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/calendar"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// clockCheck bounds each sleep, because timers follow neither a clock that is set nor
	// the time for which a machine is suspended.
	clockCheck = 10 * time.Second
	// shortestCatchUp is how late a busy host may wake for a slot without having missed it.
	shortestCatchUp = time.Second
	// longestDefaultBackoff lets a brief fault pass. Frequent jobs get a tenth of their interval.
	longestDefaultBackoff = 10 * time.Second
	// answerTime is how long after the end of its wait a request may take to be answered.
	answerTime = 500 * time.Millisecond
	// retryHandicap lets another host take the next try before the one that has just failed.
	retryHandicap = 200 * time.Millisecond
)

// Timetable says when cron runs its job, and how hard it tries.
type Timetable struct {
	Schedule calendar.Schedule
	// CatchUp is how late a try may start.
	CatchUp time.Duration
	// Retries is how many tries a slot gets after its first, over all hosts.
	Retries int32
	// Backoff is the rest before the first retry, and Slack the time until a slot is
	// overdue. Zero chooses either by the slot's interval.
	Backoff, Slack time.Duration
}

// Cron runs the job for each slot that no other host takes, until a signal ends it or the
// service refuses it for good. Its error is an *ExitError.
func (s *Session) Cron(ctx context.Context, job Job, timetable Timetable) error {
	return s.withRunner(ctx, job, func(r *runner) error {
		c := &scheduler{runner: r, timetable: timetable, template: job}
		return c.run(ctx)
	})
}

// scheduler only ever asks for the latest slot, so missed ones cannot pile up. The service
// keeps the order and counts the tries.
type scheduler struct {
	*runner
	timetable Timetable
	template  Job
	turn      turn
}

// turn is this host's pursuit of one slot.
type turn struct {
	calendar.Slot
	// askAt is when to ask for the slot next. It is Next once there is no more to do.
	askAt time.Time
	// giveUpAt is when it becomes too late to start a try.
	giveUpAt time.Time
	// triedHere is whether this host ran the latest try.
	triedHere bool
	// refusal is the reason that was last reported, so that it is not repeated.
	refusal wire.Reason
}

func (c *scheduler) run(ctx context.Context) error {
	var err error
	if interruptible(ctx, c.signals, func(ctx context.Context) { err = c.checkService(ctx) }) != 0 || err != nil {
		return err
	}
	c.follow(time.Now())
	if time.Now().After(c.turn.Time.Add(c.timetable.CatchUp)) {
		c.turn.askAt = c.turn.Next
	}
	c.notef("%s runs on the schedule %s; the next slot is %s", c.job.Name, c.timetable.Schedule, c.turn.Next.UTC().Format(time.RFC3339Nano))
	for {
		lease, signal, err := c.acquire(ctx, c.await)
		if signal != 0 || err != nil {
			return err
		}
		c.notef("slot %s: starting as generation %d", c.job.JobKey, lease.Generation())
		signalled, err := c.hold(ctx, lease)
		exit := runExit(err)
		c.noteEnd(exit)
		if signalled {
			return &ExitError{Code: exit.Code}
		}
		// After a failure, asking again tells whether a retry is due. A slot that came meanwhile was not missed.
		c.turn.triedHere = true
		if exit.Code == 0 {
			c.turn.askAt = c.turn.Next
		}
		c.follow(time.Now())
		c.allowFrom(time.Now())
	}
}

// checkService finds at the start, and not at night, a service that will refuse every slot.
// One that is down is no reason to stop.
func (c *scheduler) checkService(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lastCallTimeout)
	defer cancel()
	request := &leasedv1.ListJobsRequest{Prefix: c.job.Name, PageSize: 1}
	_, err := send(ctx, c.Session, c.call(c.job.Name), leasedv1.LeaseServiceClient.ListJobs, request)
	if reason := wire.ReasonOf(err); reason == wire.UpgradeNeeded || reason == wire.Unauthenticated || errors.Is(err, errOlderInstance) {
		return err
	}
	return nil
}

// follow moves on to the latest slot, if that is another.
func (c *scheduler) follow(now time.Time) {
	if !now.Before(c.turn.Time) && now.Before(c.turn.Next) {
		return
	}
	slot := c.timetable.Schedule.Latest(now)
	c.turn = turn{Slot: slot, askAt: slot.Time}
	c.allowFrom(slot.Time)
	c.job = c.template.ForSlot(c.timetable.Schedule, slot, c.timetable.Slack)
	c.job.slot.MaxTries = c.timetable.Retries + 1
	c.job.slot.Backoff = durationpb.New(cmp.Or(c.timetable.Backoff, min(slot.Interval()/10, longestDefaultBackoff)))
}

// allowFrom counts the catch-up from the moment at which a try could first start.
func (c *scheduler) allowFrom(moment time.Time) {
	c.turn.giveUpAt = moment.Add(max(c.timetable.CatchUp, shortestCatchUp))
}

// await returns the tenure of the next slot that falls to this host.
func (c *scheduler) await(ctx context.Context) (*client.Lease, error) {
	for ctx.Err() == nil {
		now := time.Now()
		c.follow(now)
		switch {
		case now.Before(c.turn.askAt):
			pause(ctx, min(c.turn.askAt.Sub(now), c.turn.Next.Sub(now), clockCheck))
		case now.After(c.turn.giveUpAt):
			c.print.Notef("slot %s: this host could not start it within --catch-up %v", c.job.JobKey, c.timetable.CatchUp)
			c.turn.askAt = c.turn.Next
		default:
			lease, err := c.ask(ctx)
			if err == nil {
				return lease, nil
			}
			if ctx.Err() == nil && !c.sitOut(err) {
				return nil, err
			}
		}
	}
	return nil, ctx.Err()
}

// ask stands in the queue until the slot is too late, or no longer the latest.
func (c *scheduler) ask(ctx context.Context) (*client.Lease, error) {
	if len(c.job.Also) > 0 {
		return c.askJoint(ctx)
	}
	left := max(0, min(time.Until(c.turn.giveUpAt), time.Until(c.turn.Next)))
	ctx, cancel := context.WithTimeout(ctx, left+answerTime)
	defer cancel()
	return c.request(ctx, c.job, min(left, c.waitLeft()))
}

// waitLeft is what remains of --wait, which counts from the slot's time.
func (c *scheduler) waitLeft() time.Duration {
	return max(0, c.job.Wait-time.Since(c.turn.Time))
}

// sitOut plans what follows a request that failed. It reports false if no slot can succeed.
func (c *scheduler) sitOut(err error) bool {
	now := time.Now()
	switch reason := wire.ReasonOf(err); {
	case errors.Is(err, client.ErrJobCompleted):
		c.turn.askAt = c.turn.Next
	case reason == wire.SlotExhausted:
		c.noteRefusal(err)
		c.turn.askAt = c.turn.Next
	case reason == wire.SlotBackoff:
		c.turn.askAt = now.Add(wire.FromError(err).RetryAfter())
		if c.turn.triedHere {
			c.turn.askAt = c.turn.askAt.Add(retryHandicap)
		}
		c.turn.triedHere = false
		c.allowFrom(c.turn.askAt)
	case reason == wire.LeaseHeld && c.waitLeft() == 0:
		c.turn.askAt = c.turn.Next
	case reason == wire.LeaseHeld:
		// A run in progress is no downtime: this host stands by to retry it, or to follow it.
		c.allowFrom(now)
	case errors.Is(err, client.ErrDisabled), reason == wire.SlotAhead:
		c.noteRefusal(err)
		c.turn.askAt = now.Add(banRetryInterval)
	case errors.Is(err, client.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, client.ErrLost):
		// The request has reported any outage.
		c.turn.askAt = now.Add(answerTime)
	default:
		return false
	}
	return true
}

func (c *scheduler) noteRefusal(err error) {
	if reason := wire.ReasonOf(err); reason != c.turn.refusal {
		c.turn.refusal = reason
		c.print.Notef("slot %s: %v", c.job.JobKey, err)
	}
}

func (c *scheduler) noteEnd(exit *ExitError) {
	switch {
	case exit.Err != nil:
		c.print.Notef("slot %s: %v", c.job.JobKey, exit.Err)
	case exit.Code != 0:
		c.print.Notef("slot %s: failed with exit status %d", c.job.JobKey, exit.Code)
	default:
		c.notef("slot %s: completed", c.job.JobKey)
	}
}

// notef reports what is routine.
func (c *scheduler) notef(format string, arguments ...any) {
	if !c.job.Quiet {
		c.print.Notef(format, arguments...)
	}
}
