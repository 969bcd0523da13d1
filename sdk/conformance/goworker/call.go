package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

var errWorkFailed = errors.New("the work failed")

// call is one command in progress.
type call struct {
	protocol.Command
	*worker
	target *call
	cancel context.CancelFunc
	finish chan protocol.Command
	lease  atomic.Pointer[client.Lease]
	status atomic.Value
}

func (c *call) options() []client.LeaseOption {
	options := []client.LeaseOption{client.Value(c.Value), client.OnStatus(func(status client.Status, _ error) {
		c.status.Store(map[client.Status]string{
			client.Leading: "leading", client.Standby: "standby", client.Disabled: "standby", client.Unreachable: "unreachable",
		}[status])
	})}
	if c.Holder != "" {
		options = append(options, client.Holder(c.Holder))
	}
	if c.JobKey != "" {
		options = append(options, client.JobKey(c.JobKey))
	}
	if c.TTLMillis != 0 {
		options = append(options, client.TTL(time.Duration(c.TTLMillis)*time.Millisecond))
	}
	if c.WaitMillis != nil {
		options = append(options, client.Wait(time.Duration(*c.WaitMillis)*time.Millisecond))
	}
	if c.Seats != 0 {
		options = append(options, client.Seats(c.Seats))
	}
	if len(c.Also) > 0 {
		options = append(options, client.Also(c.Also...))
	}
	if c.OncePer != "" || c.OncePerMillis != 0 {
		zone, err := time.LoadLocation(c.Zone)
		if err != nil {
			log.Fatal(err)
		}
		length := time.Duration(c.OncePerMillis) * time.Millisecond
		options = append(options, client.OncePer(cmp.Or(c.OncePer, length.String()), zone))
	}
	return options
}

func (c *call) lead(ctx context.Context) error {
	return c.client.Lead(ctx, c.Name, func(ctx context.Context, lease *client.Lease) error {
		_, err := c.work(ctx, lease, nil)
		return err
	}, c.options()...)
}

func (c *call) acquire(ctx context.Context) error {
	lease, err := c.client.Acquire(ctx, c.Name, c.options()...)
	if err != nil {
		return err
	}
	finish, err := c.work(lease.Context(), lease, lease.Handover()) //nolint:contextcheck // The work ends with the lease.
	if err == nil && finish.CompleteJob {
		return lease.Complete(ctx)
	}
	return errors.Join(err, lease.Release(ctx))
}

// work is given a handover channel only under acquire: Lead must end ctx by itself.
func (c *call) work(ctx context.Context, lease *client.Lease, handover <-chan struct{}) (finish protocol.Command, err error) {
	c.lease.Store(lease)
	leading := protocol.Event{Name: lease.Name(), Generation: lease.Generation(), JobKey: lease.JobKey(), Seat: lease.Seat()}
	for _, other := range lease.Also() {
		leading.Also = append(leading.Also, protocol.Tenure(other))
	}
	c.emit("leading", leading)
	var stop error
	select {
	case finish = <-c.finish:
	case <-ctx.Done():
		stop = context.Cause(ctx)
	case <-handover:
		stop = client.ErrHandover
	}
	if stop != nil {
		c.emit("stopping", describeError(stop))
		finish = <-c.finish
	}
	switch {
	case finish.Fail:
		return finish, errWorkFailed
	case finish.IgnoreStop:
		return finish, nil
	default:
		return finish, stop
	}
}

func (c *call) watch(ctx context.Context) error {
	events := c.client.WatchPrefix(ctx, c.Prefix)
	if c.Name != "" {
		events = c.client.Watch(ctx, c.Name)
	}
	for event, err := range events {
		if err != nil {
			return err
		}
		if event.GetType() == leasedv1.EventType_EVENT_TYPE_HEARTBEAT {
			continue
		}
		state := event.GetState()
		change := protocol.Event{Type: strings.TrimPrefix(event.GetType().String(), "EVENT_TYPE_"), Name: state.GetName()}
		tenure := state.GetLease()
		if event.GetType() == leasedv1.EventType_EVENT_TYPE_ENDED || event.GetType() == leasedv1.EventType_EVENT_TYPE_REPORTED {
			tenure = state.GetPrevious().GetLease()
			change.EndReason = strings.TrimPrefix(state.GetPrevious().GetEndReason().String(), "END_REASON_")
			if outcome := state.GetPrevious().GetOutcome(); outcome != nil {
				change.Outcome = strings.TrimPrefix(outcome.GetKind().String(), "OUTCOME_KIND_")
			}
		}
		change.Generation, change.Holder, change.Value = tenure.GetGeneration(), tenure.GetHolder(), tenure.GetValue()
		c.emit("change", change)
	}
	return nil
}

func describeError(err error) protocol.Event {
	event := protocol.Event{Reason: "UNTYPED", Message: err.Error()}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		event.Reason = strings.TrimPrefix(refusal.Reason.String(), "ERROR_REASON_")
		event.Field, event.EndReason = refusal.Details["field"], refusal.Details["end_reason"]
		// Only SEATS_DIFFER has this detail.
		event.Seats, _ = strconv.Atoi(refusal.Details["seats"])
	}
	switch {
	case errors.Is(err, client.ErrLost), errors.Is(err, client.ErrReleased):
		event.Reason = "LEASE_LOST"
	case errors.Is(err, client.ErrJobCompleted):
		event.Reason = "JOB_COMPLETED"
	case errors.Is(err, client.ErrHandover):
		event.Reason = "HANDOVER"
	case errors.Is(err, context.Canceled):
		event.Reason = "CANCELLED"
	case errors.Is(err, client.ErrUnavailable):
		event.Reason = "STORE_UNAVAILABLE"
	case errors.Is(err, errWorkFailed):
		event.Reason = "WORK_FAILED"
	}
	return event
}
