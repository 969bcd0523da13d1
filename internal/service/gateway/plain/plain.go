package plain

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/gateway"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// maxRetryableTime keeps the receipt of a command's first step, which lasts 15 minutes,
// there for 10 minutes after its last. A retry that missed it would apply that step again.
const maxRetryableTime = 5 * time.Minute

// MongoDB's codes that only plain writes give or look for.
var (
	invalidLength    = protocol.Code{Number: 16, Name: "InvalidLength"}
	maxTimeExpired   = protocol.Code{Number: 50, Name: "MaxTimeMSExpired"}
	notInTransaction = protocol.Code{Number: 263, Name: "OperationNotSupportedInTransaction"}
	missingField     = protocol.Code{Number: 40414, Name: "IDLFailedToParse"}
)

// Writes implements gateway.Writes.
type Writes struct{ Leases *coordinator.Coordinator }

// command is one write command in progress. It is for one goroutine.
type command struct {
	gateway.Write
	leases *coordinator.Coordinator

	// id and the number of a step make up that step's request id.
	id    string
	steps int
	// commit is that of the latest step.
	commit store.Commit
	// partsRemain says that a step has applied statements.
	partsRemain bool
}

// Write implements gateway.Writes.
func (w Writes) Write(ctx context.Context, write gateway.Write) (bson.Raw, error) {
	limit, err := timeLimit(write)
	if err != nil {
		return nil, err
	}
	running := ctx
	if limit > 0 {
		var cancel context.CancelFunc
		running, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}

	// The gateway repeats steps of unknown outcome, so a command that no driver will retry needs an id too.
	c := &command{Write: write, leases: w.Leases, id: "gateway/" + rand.Text()}
	if write.Retryable {
		c.id = "gateway/" + write.Session.String() + "/" + strconv.FormatInt(write.TxnNumber, 10)
	}
	fields, err := c.run(running)
	if failed, ok := errors.AsType[*commandError](err); ok {
		return failed.reply(c.times()), nil
	}
	switch {
	case err == nil:
		return protocol.OK(append(fields, c.times()...)...), nil
	case running.Err() != nil && ctx.Err() == nil:
		return nil, protocol.Errorf(maxTimeExpired, "operation exceeded time limit of %v: any part of it may have been applied", limit)
	default:
		return nil, err
	}
}

// timeLimit is zero for a command that has none.
func timeLimit(write gateway.Write) (time.Duration, error) {
	var limit time.Duration
	if value := write.Command.Body.Lookup("maxTimeMS"); !value.IsZero() {
		milliseconds, ok := value.AsInt64OK()
		if !ok || milliseconds < 0 || milliseconds > math.MaxInt32 {
			return 0, protocol.Errorf(protocol.BadValue, "maxTimeMS must be a number from 0 to %d", math.MaxInt32)
		}
		limit = time.Duration(milliseconds) * time.Millisecond
	}
	if write.Retryable && (limit == 0 || limit > maxRetryableTime) {
		return maxRetryableTime, nil
	}
	return limit, nil
}

// run returns the fields of the command's reply.
func (c *command) run(ctx context.Context) ([]protocol.Change, error) {
	if c.Command.Name == "aggregate" {
		return c.merge(ctx)
	}
	list, err := parse(c.Command)
	if err != nil {
		return nil, err
	}
	entries, err := c.execute(ctx, list)
	if err != nil {
		return nil, err
	}
	return reply(c.Command, list.statements, entries), nil
}

// times are the fields by which a driver's session reads its own writes.
func (c *command) times() []protocol.Change {
	return []protocol.Change{protocol.Set("$clusterTime", c.commit.ClusterTime), protocol.Set("operationTime", c.time())}
}

func (c *command) time() bson.Timestamp {
	return bson.Timestamp{T: uint32(c.commit.Time >> 32), I: uint32(c.commit.Time)}
}
