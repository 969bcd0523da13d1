package writer

import (
	"bytes"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/operation"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// respond turns results into a response, or into the first failed expectation.
func respond(operations []operation.Operation, results []store.Result) (*leasedv1.FencedWriteResponse, *wire.Error) {
	answers := make([]leasedv1.OperationResult, len(results))
	response := &leasedv1.FencedWriteResponse{Results: make([]*leasedv1.OperationResult, len(results))}
	for i, result := range results {
		sent, answer := &operations[i], &answers[i]
		switch {
		case sent.Kind == operation.Insert:
			answer.Inserted, answer.Id = 1, operation.EncodeID(sent.InsertedID, sent.JSON)
		case sent.Kind == operation.Delete:
			answer.Matched, answer.Deleted = result.Count, result.Count
		case !result.UpsertedID.IsZero():
			answer.Inserted, answer.Id = 1, operation.EncodeID(result.UpsertedID, sent.JSON)
		default:
			answer.Matched, answer.Modified = result.Count, result.Modified
		}
		if expected := sent.ExpectMatched; expected != nil && *expected != answer.Matched {
			return nil, wire.Errorf(wire.ExpectationFailed, "operation %d matched %d documents, not %d; nothing was applied", i, answer.Matched, *expected).
				With("operation", i).With("expected", *expected).With("matched", answer.Matched)
		}
		response.Results[i] = answer
	}
	return response, nil
}

func (g *group) refuse(member *write, refusal *wire.Error) {
	member.refusal, member.elections = refusal, g.elections
}

func stale(lost *lease.Refusal) *wire.Error {
	refusal := wire.NotCurrent(wire.StaleGeneration, lost.Generation, string(lost.EndReason))
	refusal.Message += fmt.Sprintf(" and the highest is %d; nothing was applied", lost.Highest)
	return refusal.With("highest_generation", lost.Highest)
}

func timedOut(why string) *wire.Error {
	return wire.Errorf(wire.WriteTimeout, "the write did not finish in %v: %s; nothing was applied", wire.MaxWriteTime, why)
}

// rejected explains MongoDB's refusal by its code. Its text goes only to the log,
// since it can quote stored data that the caller may not read.
func rejected(member *write, err error, index int) *wire.Error {
	code := store.Code(err)
	if index < 0 && len(member.Operations) == 1 {
		index = 0
	}
	subject := "the write"
	if index >= 0 {
		subject = fmt.Sprintf("operation %d on %s.%s", index, member.Operations[index].Database, member.Operations[index].Collection)
	}
	member.cause = err
	refusal := wire.Rejected(subject, explain(code), code, store.InvalidFields(err))
	if code == store.CodeDuplicateKey {
		refusal = wire.Duplicate(subject, store.DuplicateIndex(err))
	}
	if index >= 0 {
		return refusal.With("operation", index)
	}
	return refusal
}

func explain(code int) string {
	switch code {
	case 2, 9, 52, 55, 56, 57, 168:
		return "an operator, a field name or a value is not valid there"
	case 13, 8000:
		return "the service's MongoDB user may not write there"
	case 14:
		return "a value has the wrong type for its operator"
	case 15, 257, 10334, 17419, 17420:
		return "a document would be too large or too deep"
	case 28:
		return "a path leads through a value that is not a document"
	case 40:
		return "two operators change the same path"
	case 61:
		return "it lacks the collection's shard key"
	case 66:
		return "it would change _id or another immutable field"
	case 121:
		return "a document fails the collection's validator"
	case 146:
		return "it needs more memory than MongoDB allows one operation"
	case 166, 263:
		return "a transaction cannot write to a view or to a capped or time-series collection, or create a collection across shards"
	case 388:
		return "it changes more than MongoDB's cache holds for one transaction"
	default:
		return "the service's log has the reason"
	}
}

func rejection(refusal *wire.Error) *store.Rejection {
	return &store.Rejection{Reason: wire.ReasonName(refusal.Reason), Message: strings.ToValidUTF8(refusal.Message, "?"), Details: refusal.Details}
}

func replayed(receipt *store.Receipt, digest []byte) (*leasedv1.FencedWriteResponse, error) {
	if !bytes.Equal(receipt.Digest, digest) {
		return nil, wire.ReusedID()
	}
	if stored := receipt.Rejection; stored != nil {
		return nil, &wire.Error{Reason: wire.ParseReason(stored.Reason), Message: stored.Message, Details: stored.Details}
	}
	response := &leasedv1.FencedWriteResponse{}
	return response, proto.Unmarshal(receipt.Response, response)
}
