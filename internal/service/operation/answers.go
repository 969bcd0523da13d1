package operation

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// List is the operations of one FencedWrite. It is their instance.Judge.
type List []Operation

// Statements is what the store runs.
func (l List) Statements() []store.Statement {
	statements := make([]store.Statement, len(l))
	for i := range l {
		statements[i] = l[i].Statement
	}
	return statements
}

// Answer gives an encoded FencedWriteResponse, or the first failed expectation.
func (l List) Answer(results []store.Result) ([]byte, *lease.Refusal) {
	answers := make([]leasedv1.OperationResult, len(results))
	response := &leasedv1.FencedWriteResponse{Results: make([]*leasedv1.OperationResult, len(results))}
	for i, result := range results {
		l[i].describe(result, &answers[i])
		matched := answers[i].Matched
		if expected := l[i].ExpectMatched; expected != nil && *expected != matched {
			return nil, lease.Refuse(lease.CauseExpectationFailed, "operation %d matched %d documents, not %d; nothing was applied", i, matched, *expected).
				With("operation", i).With("expected", *expected).With("matched", matched)
		}
		response.Results[i] = &answers[i]
	}
	encoded, err := proto.Marshal(response)
	if err != nil {
		return nil, lease.Refuse(lease.CauseRejected, "the ids of the inserted documents cannot be returned: %v; nothing was applied", err)
	}
	return encoded, nil
}

func (o *Operation) describe(result store.Result, answer *leasedv1.OperationResult) {
	switch {
	case o.Kind == store.Insert:
		answer.Inserted = 1
		answer.Id = EncodeID(o.InsertedID, o.JSON)
	case o.Kind == store.Delete:
		answer.Matched = result.Count
		answer.Deleted = result.Count
	case !result.UpsertedID.IsZero():
		answer.Inserted = 1
		answer.Id = EncodeID(result.UpsertedID, o.JSON)
	default:
		answer.Matched = result.Count
		answer.Modified = result.Modified
	}
}

// Refuse explains MongoDB's rejection by its code. Its text goes only to the log,
// since it can quote stored data that the caller may not read.
func (l List) Refuse(results []store.Result, rejection *store.Error) *lease.Refusal {
	if _, failedEarlier := l.Answer(results); failedEarlier != nil {
		return failedEarlier
	}
	index := 0
	if rejection.Culprit != nil {
		index = rejection.Culprit.Statement
	} else if len(l) > 1 {
		return refuse("the write", rejection)
	}
	return refuse(fmt.Sprintf("operation %d on %s.%s", index, l[index].Database, l[index].Collection), rejection).With("operation", index)
}

func refuse(subject string, rejection *store.Error) *lease.Refusal {
	const refused = "MongoDB refused %s: %s (its error %d); nothing was applied"
	switch {
	case rejection.Code == store.CodeDuplicateKey && rejection.Index == "":
		return lease.Refuse(lease.CauseDuplicateKey, "%s would repeat a key of a unique index; nothing was applied", subject)
	case rejection.Code == store.CodeDuplicateKey:
		return lease.Refuse(lease.CauseDuplicateKey, "%s would repeat a key of the unique index %q; nothing was applied", subject, rejection.Index).
			With("index", rejection.Index)
	case len(rejection.Fields) == 0:
		return lease.Refuse(lease.CauseRejected, refused, subject, explain(rejection.Code), rejection.Code)
	default:
		fields, _ := json.Marshal(rejection.Fields) // Strings always encode.
		why := explain(rejection.Code) + " in the fields " + string(fields)
		return lease.Refuse(lease.CauseRejected, refused, subject, why, rejection.Code).With("fields", string(fields))
	}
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
