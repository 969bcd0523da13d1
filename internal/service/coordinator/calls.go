package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/wire"
)

// Answer ends a call.
type Answer struct {
	instance.Answer
	// transaction gave the answer, if one did.
	transaction *telemetry.Transaction
}

// Receiver takes a call's answer. It must neither wait nor call the coordinator.
type Receiver func(Answer)

// Submit starts a command. Until receive is called, abandon says that its caller has gone.
func (c *Coordinator) Submit(command *instance.Command, receive Receiver) (abandon func()) {
	command.Caller = receive
	c.step(command, nil)
	return func() { c.step(instance.AbandonCommand{Command: command}, nil) }
}

// SubmitWrite is Submit for a write.
func (c *Coordinator) SubmitWrite(write *instance.Write, receive Receiver) (abandon func()) {
	write.Caller = receive
	c.step(write, nil)
	return func() { c.step(instance.AbandonWrite{Write: write}, nil) }
}

// SubmitBundleRenewal is Submit for a bundle's renewal.
func (c *Coordinator) SubmitBundleRenewal(renewal *instance.BundleRenewal, receive Receiver) (abandon func()) {
	renewal.Caller = receive
	c.step(renewal, nil)
	return func() { c.step(instance.AbandonBundleRenewal{Renewal: renewal}, nil) }
}

// RenewBundle fills in the renewal's Spare, and leaves the results in it. Its errors are those of Do.
func (c *Coordinator) RenewBundle(ctx context.Context, renewal *instance.BundleRenewal) error {
	renewal.Spare = lease.BundleMark + rand.Text()
	_, err := await(ctx, c, c.SubmitBundleRenewal, renewal)
	return err
}

// Do commits one command and returns its outcome. An error is a *wire.Error or the
// context's. It leaves unknown whether the command took effect, unless it is OVERLOADED.
func (c *Coordinator) Do(ctx context.Context, name string, rule lease.Command) (lease.Outcome, error) {
	answer, err := await(ctx, c, c.Submit, &instance.Command{Name: name, Rule: rule})
	return answer.Outcome, err
}

// Acquire is Do for a request that may wait in the lease's queue. It fills in the
// request's Instance and Wait, and its Key if it has no request id.
func (c *Coordinator) Acquire(ctx context.Context, name string, request lease.Acquire, wait time.Duration) (lease.Outcome, error) {
	if request.Digest == nil {
		request.Key = rand.Text()
	}
	if wait > 0 {
		c.telemetry.Waiters.Add(ctx, 1)
		defer c.telemetry.Waiters.Add(ctx, -1)
	}
	answer, err := await(ctx, c, c.Submit, &instance.Command{Name: name, Rule: &request, Wait: wait})
	return answer.Outcome, err
}

// Write applies a write or finds its earlier answer, which is a response or a refusal.
// Its errors are those of Do.
func (c *Coordinator) Write(ctx context.Context, write *instance.Write) ([]byte, *lease.Refusal, error) {
	answer, err := c.Apply(ctx, write)
	if answer.Cause != nil {
		c.telemetry.Logger.Info("MongoDB refused a write", "lease", write.Name, "generation", write.Generation, "error", answer.Cause)
	}
	return answer.Response, answer.Outcome.Refusal, err
}

// Apply is Write with the whole answer, for a caller that may see MongoDB's errors. It logs none.
func (c *Coordinator) Apply(ctx context.Context, write *instance.Write) (Answer, error) {
	return await(ctx, c, c.SubmitWrite, write)
}

func await[Call any](ctx context.Context, c *Coordinator, submit func(Call, Receiver) func(), call Call) (Answer, error) {
	if err := ctx.Err(); err != nil {
		return Answer{}, err
	}
	answered := make(chan Answer, 1)
	abandon := submit(call, func(answer Answer) { answered <- answer })
	select {
	case <-ctx.Done():
		abandon()
		return Answer{}, ctx.Err()
	case answer := <-answered:
		// Each caller traces the shared commit itself, which spares the next group that time.
		if answer.transaction != nil {
			c.telemetry.Trace(ctx, *answer.transaction)
		}
		return answer, c.callersError(answer.Err)
	}
}

func (c *Coordinator) callersError(err error) error {
	if overloaded, ok := errors.AsType[*instance.Overloaded](err); ok {
		return wire.Busy(overloaded.What, overloaded.RetryAfter)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, instance.ErrShuttingDown), errors.Is(err, instance.ErrLostContact), errors.Is(err, instance.ErrOtherCopy):
		return wire.Unavailable(err.Error())
	default:
		return c.telemetry.StoreFailed(err)
	}
}
