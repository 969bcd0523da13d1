package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// OperationResult counts the documents that one [Operation] touched.
type OperationResult struct {
	Matched, Modified, Inserted, Deleted int64
	// ID is the _id of the document that an insert or an upsert added, if any.
	ID bson.RawValue
}

// Write applies the operations in order, whole or not at all, and only during the
// tenure. It returns one result for each. A write holds at most 1,024 operations
// and 4 MiB, and may run for 5 s.
//
// After [ErrUnknownOutcome], as when ctx ends in mid-call, the write may have been
// applied, and calling Write again could apply it twice. After any other error it
// was not.
func (l *Lease) Write(ctx context.Context, operations ...Operation) ([]OperationResult, error) {
	return l.write(ctx, operations, false)
}

// WriteAndComplete is [Lease.Write], and completes the [JobKey] in the same
// transaction, so that no crash can come between a job's last write and its
// completion. The tenure goes on until it is released.
func (l *Lease) WriteAndComplete(ctx context.Context, operations ...Operation) ([]OperationResult, error) {
	if err := l.checkJobKey(); err != nil {
		return nil, err
	}
	return l.write(ctx, operations, true)
}

func (l *Lease) write(ctx context.Context, operations []Operation, complete bool) ([]OperationResult, error) {
	if err := l.usable(); err != nil {
		return nil, err
	}
	results, err := l.client.write(ctx, l.name, l.generation, l.also, operations, complete)
	if err != nil {
		if errors.Is(err, ErrLost) {
			l.end(err)
		}
		return nil, err
	}
	if complete {
		l.completed.Store(true)
	}
	l.Progress()
	return results, nil
}

// Write is [Lease.Write] for a process that was handed a generation and not the
// handle, such as the command of `leasectl run`. The service alone decides
// whether the tenure is current.
func (c *Client) Write(ctx context.Context, name string, generation int64, operations ...Operation) ([]OperationResult, error) {
	if err := checkTenure(name, generation); err != nil {
		return nil, err
	}
	return c.write(ctx, name, generation, nil, operations, false)
}

func (c *Client) write(ctx context.Context, name string, generation int64, also []Tenure, operations []Operation, complete bool) (_ []OperationResult, err error) {
	encoded, err := encode(operations)
	if err != nil {
		return nil, translate(err)
	}
	request := &leasedv1.FencedWriteRequest{
		Name: name, Generation: generation, RequestId: rand.Text(), Operations: encoded, CompleteJob: complete,
	}
	ctx, span := c.telemetry.trace(ctx, "leased.Write", name)
	defer func() { span.end(err) }()
	response, maybeApplied, err := c.pool.Write(ctx, request, tenureIDs(also), c.retryFor)
	if maybeApplied {
		return nil, unknownOutcome(err)
	}
	if err != nil {
		return nil, translate(err)
	}
	results := make([]OperationResult, len(response.GetResults()))
	for index, result := range response.GetResults() {
		results[index] = OperationResult{
			Matched: result.GetMatched(), Modified: result.GetModified(), Inserted: result.GetInserted(), Deleted: result.GetDeleted(),
		}
		if id := result.GetId().GetBson(); id != nil {
			results[index].ID = bson.Raw(id).Lookup("_id")
		}
	}
	return results, nil
}

func encode(operations []Operation) ([]*leasedv1.Operation, error) {
	if len(operations) == 0 || len(operations) > wire.MaxOperations {
		return nil, wire.InvalidField("operations", "must number from 1 to %d, not %d", wire.MaxOperations, len(operations))
	}
	var encoder encoder
	encoded := make([]*leasedv1.Operation, len(operations))
	for index, operation := range operations {
		encoded[index] = encoder.operation(operation)
		if encoder.err != nil {
			return nil, wire.InvalidField(fmt.Sprintf("operations[%d]", index), "%v", encoder.err)
		}
		if encoder.size > wire.MaxWriteBytes {
			return nil, wire.InvalidField("operations", "must hold at most %d bytes, which operation %d passes", wire.MaxWriteBytes, index)
		}
	}
	return encoded, nil
}
