package endpoints

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// MaxRetryFor is half of the time for which the service remembers a request
	// id. A copy sent after that time could be applied a second time.
	MaxRetryFor = 5 * time.Minute

	// receiptLifetime is how long the service is sure to remember a request id, less a margin.
	receiptLifetime = 9 * time.Minute

	writeTimeout = wire.MaxWriteTime + AttemptTimeout
)

// Write sends a request, which must have a request id, for at most retryFor. The tenures
// in also fence it too. Its last two results are those of Apply.
func (p *Pool) Write(ctx context.Context, request *leasedv1.FencedWriteRequest, also []*leasedv1.TenureID, retryFor time.Duration) (
	response *leasedv1.FencedWriteResponse, maybeApplied bool, err error,
) {
	call := Call{Key: request.GetName(), Timeout: writeTimeout, RetryFor: min(max(retryFor, 1), MaxRetryFor)}
	maybeApplied, err = p.Apply(ctx, call, func(ctx context.Context, connection *Connection) (err error) {
		response, err = connection.write(ctx, request, also)
		return err
	})
	return response, maybeApplied, err
}

func (c *Connection) write(ctx context.Context, request *leasedv1.FencedWriteRequest, also []*leasedv1.TenureID) (*leasedv1.FencedWriteResponse, error) {
	if len(also) == 0 {
		return c.Leases.FencedWrite(ctx, request)
	}
	response, err := c.Leases.JointWrite(ctx, &leasedv1.JointWriteRequest{Write: request, Also: also})
	return &leasedv1.FencedWriteResponse{Results: response.GetResults()}, explainOlder("a write under several leases", err)
}

// Apply is Do for a write or a release, whose caller must know what became of it.
// With an error, maybeApplied is false only if the request certainly was not and
// will not be applied. While it is true, err is never a *wire.Error.
func (p *Pool) Apply(ctx context.Context, call Call, attempt func(context.Context, *Connection) error) (maybeApplied bool, err error) {
	started := time.Now()
	err = p.Do(ctx, call, func(ctx context.Context, connection *Connection) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if maybeApplied && age(started) > MaxRetryFor {
			return status.Error(codes.Aborted, "too late to send the request again")
		}
		err := attempt(ctx, connection)
		if err != nil {
			maybeApplied = mayHaveApplied(wire.ReasonOf(err), maybeApplied, age(started))
		}
		return err
	})
	if refusal, ok := errors.AsType[*wire.Error](err); ok && maybeApplied {
		err = &Unanswered{Last: refusal}
	}
	return maybeApplied && err != nil, err
}

// age reads both clocks: the wall clock, unlike the monotonic one, counts the time
// that a machine sleeps, but it can be set back.
func age(started time.Time) time.Duration {
	return max(time.Since(started), time.Since(started.Round(0)))
}

// mayHaveApplied updates what is known of a request after one more failed attempt.
func mayHaveApplied(reason wire.Reason, before bool, age time.Duration) bool {
	switch reason {
	case wire.StaleGeneration, wire.ExpectationFailed, wire.DuplicateKey, wire.WriteTimeout, wire.LeaseLost:
		// The service looked for the request's receipt or the tenure's record, so this holds
		// for every copy, unless the receipt of an earlier one had expired.
		return before && age > receiptLifetime
	case wire.Overloaded, wire.Unauthenticated, wire.NotAllowed, wire.WriteRejected, wire.FieldInvalid, wire.RequestIDReused, wire.UpgradeNeeded:
		// This copy did nothing, but an instance with other settings may have
		// accepted an earlier one.
		return before
	default:
		return true
	}
}
