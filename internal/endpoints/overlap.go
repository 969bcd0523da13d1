package endpoints

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/leasedhq/leased/internal/wire"
)

// Overtime is how long a holder goes on renewing after its deadline. It is a struct of
// an internal package so that only leasectl can ask the Go client for it.
type Overtime struct{ Limit time.Duration }

// Overlap is Do for a renewal. An attempt that outlasts the call's Timeout is
// followed by the next, but stays open: when MongoDB is slow on every instance,
// its reply is the one that saves the lease. A late success or LEASE_LOST ends the call.
func Overlap[Result any](ctx context.Context, pool *Pool, call Call, attempt func(context.Context, *Connection) (Result, error)) (Result, error) {
	type reply struct {
		result Result
		err    error
	}
	var attempts sync.WaitGroup
	defer attempts.Wait()
	open, finish := context.WithCancel(ctx)
	defer finish()

	late := make(chan reply, 1)
	deliverLate := func(received reply) {
		if received.err != nil && wire.ReasonOf(received.err) != wire.LeaseLost {
			return
		}
		select {
		case late <- received:
			finish()
		default:
		}
	}

	var last reply
	err := pool.Do(open, call, func(turn context.Context, connection *Connection) error {
		inTurn := make(chan reply)
		attempts.Go(func() {
			result, err := attempt(open, connection)
			select {
			case inTurn <- reply{result, err}:
			case <-turn.Done():
				deliverLate(reply{result, err})
			}
		})
		select {
		case last = <-inTurn:
			return last.err
		case <-turn.Done():
			return status.FromContextError(turn.Err()).Err()
		}
	})
	if _, unanswered := errors.AsType[*Unanswered](err); !unanswered || len(late) == 0 {
		return last.result, err
	}
	last = <-late
	if last.err != nil {
		return last.result, wire.FromError(last.err)
	}
	return last.result, nil
}
