package client

import (
	"context"
	"errors"
	"fmt"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Test for these with [errors.Is]. A refusal is also an [*Error], with details.
var (
	// ErrHeld means that the lease was not free within the wait.
	ErrHeld = errors.New("the lease is held")
	// ErrLost means that the tenure is over, or can no longer be trusted. From a
	// write it also means that nothing was applied.
	ErrLost = errors.New("the lease is lost")
	// ErrJobCompleted means that the job key has been completed already or, for a
	// period or a slot, that a later one has taken its place.
	ErrJobCompleted = errors.New("the job is already completed")
	// ErrDisabled means that an operator has disabled the lease or banned this holder.
	ErrDisabled = errors.New("an operator has stopped grants")
	// ErrSeatsDiffer means that the name is in use with another number of [Seats]. The
	// detail "seats" has the number in force, which is 1 for a plain lease.
	ErrSeatsDiffer = errors.New("the lease has another number of seats")
	// ErrExpectationFailed means that an [Operation.ExpectMatched] did not hold.
	ErrExpectationFailed = errors.New("an expectation failed")
	// ErrDuplicateKey means that a unique index refused a document.
	ErrDuplicateKey = errors.New("duplicate key")
	// ErrInvalid means that an argument, an option or an operation was refused.
	ErrInvalid = errors.New("invalid request")
	// ErrDenied means that the caller is unknown or lacks a permission.
	ErrDenied = errors.New("access denied")
	// ErrNoGateway means that the service has no gateway, and so no [Lease.FencedURI].
	ErrNoGateway = errors.New("the service has no gateway")

	// ErrUnavailable means that no instance gave an answer in time: they are down,
	// cut off, overloaded or without MongoDB.
	ErrUnavailable = errors.New("the service is unavailable")
	// ErrUnknownOutcome means that a write, or the completion of a job, may or may
	// not have been applied, and may yet be until the tenure ends. It is never
	// also [ErrLost] or any other refusal.
	ErrUnknownOutcome = errors.New("the outcome is unknown")

	// ErrStalled is the cause of a lease's context when its [Watchdog] gave up on
	// the work. It is also [ErrLost].
	ErrStalled = fmt.Errorf("%w: the work made no progress", ErrLost)
	// ErrReleased is the cause of a lease's context after its release.
	ErrReleased = errors.New("the lease was released")
	// ErrReassigned is the cause of a shard's context when the shard must move to
	// another worker. Its lease is still good while the work drains.
	ErrReassigned = errors.New("the shard is moving to another worker")
	// ErrHandover is the cause of the work's context when an operator has asked the
	// holder to make way for another. The lease is still good until the work returns.
	ErrHandover = errors.New("an operator has asked for a handover")
	// ErrClosed ends the calls and leases of a closed [Client].
	ErrClosed = endpoints.ErrClosed
)

// Error is a refusal: by the service, or by the client on the service's rules.
type Error struct {
	Reason  leasedv1.ErrorReason
	Message string
	// Details has the keys that errors.proto lists for the reason, such as
	// "holder" for LEASE_HELD and "end_reason" for LEASE_LOST.
	Details map[string]string
}

func (e *Error) Error() string { return wire.ReasonName(e.Reason) + ": " + e.Message }

// Unwrap lets gRPC's status package find the refusal's code.
func (e *Error) Unwrap() error { return (*wire.Error)(e) }

// Is matches the package's error for the reason.
func (e *Error) Is(target error) bool {
	switch e.Reason {
	case wire.LeaseHeld:
		return target == ErrHeld
	case wire.LeaseLost, wire.StaleGeneration:
		return target == ErrLost
	case wire.JobCompleted, wire.SlotSuperseded:
		return target == ErrJobCompleted
	case wire.LeaseDisabled, wire.HolderBanned:
		return target == ErrDisabled
	case wire.SeatsDiffer:
		return target == ErrSeatsDiffer
	case wire.ExpectationFailed:
		return target == ErrExpectationFailed
	case wire.DuplicateKey:
		return target == ErrDuplicateKey
	case wire.FieldInvalid, wire.CursorInvalid, wire.RequestIDReused, wire.WriteRejected:
		return target == ErrInvalid
	case wire.Unauthenticated, wire.NotAllowed:
		return target == ErrDenied
	case wire.NoGateway:
		return target == ErrNoGateway
	default:
		return false
	}
}

// translate turns an error of the internal packages into one of this package.
func translate(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return (*Error)(refusal)
	}
	if unanswered, ok := errors.AsType[*endpoints.Unanswered](err); ok {
		if unanswered.Last == nil {
			return unanswered.Stopped
		}
		return unavailable(err)
	}
	return err
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

func unknownOutcome(err error) error {
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, translate(err))
}

// isInterruption says whether work's error only repeats that it was told to stop.
func isInterruption(ctx context.Context, err error) bool {
	return errors.Is(err, ErrLost) || errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))
}

func isUnanswered(err error) bool {
	_, ok := errors.AsType[*endpoints.Unanswered](err)
	return ok
}
