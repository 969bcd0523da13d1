package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
)

// MongoDB's error codes.
const (
	codeUnauthorized    = 13
	codeLockTimeout     = 24
	codePathNotViable   = 28
	codeNamespaceExists = 48
	codeTimeLimit       = 50
	codeWriteConflict   = 112
	codeNoTransaction   = 251
	codeHistoryLost     = 286
	// CodeDuplicateKey is a unique index refusing a document.
	CodeDuplicateKey = 11000
	codeInterrupted  = 11601
)

var (
	errStale     = errors.New("a lease has changed since it was cached")
	errReplay    = errors.New("a request id already has a receipt")
	errCreated   = errors.New("another transaction has created the lease")
	errFenceGone = errors.New("one of the fences has been closed")
	errCommit    = errors.New("commit")
)

// Failure is what an error says about trying again. With all but Unknown,
// nothing of the transaction was applied.
type Failure int

const (
	// Unknown is a failed commit, which may have taken effect, or no MongoDB to talk to.
	Unknown Failure = iota
	// Conflict is another transaction in the way, or this one having been killed.
	Conflict
	// Stale is a failed compare-and-swap: read the leases and try again.
	Stale
	// Replay is a receipt that exists: read the receipts and try again.
	Replay
	// Timeout is a statement that ran past its deadline.
	Timeout
	// Rejected is MongoDB refusing a statement for what it is or what it found.
	Rejected
)

// Classify sorts an error of a Transaction.
func Classify(err error) Failure {
	_, noServer := errors.AsType[topology.ServerSelectionError](err)
	number := Code(err)
	switch {
	case errors.Is(err, errCommit), noServer:
		return Unknown
	case errors.Is(err, errStale):
		return Stale
	case errors.Is(err, errReplay):
		return Replay
	case number == codeTimeLimit, errors.Is(err, context.DeadlineExceeded), mongo.IsTimeout(err):
		return Timeout
	case errors.Is(err, errCreated), errors.Is(err, errFenceGone),
		slices.Contains([]int{codeWriteConflict, codeLockTimeout, codeNoTransaction, codeInterrupted}, number):
		return Conflict
	case number == 0, mongo.IsNetworkError(err), outage(number), hasLabel(err, "SystemOverloadedError"):
		return Unknown
	case hasLabel(err, "TransientTransactionError"):
		return Conflict
	case hasLabel(err, "RetryableError"), hasLabel(err, "RetryableWriteError"):
		return Unknown
	}
	return Rejected
}

func hasLabel(err error, label string) bool {
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && labeled.HasErrorLabel(label)
}

// outage reports the codes that tell of the server and not of the statement.
func outage(number int) bool {
	return slices.Contains([]int{
		6, 7, 89, 9001, // HostUnreachable, HostNotFound, NetworkTimeout, SocketException
		91, 189, 10107, 11600, 11602, 13435, 13436, // shutting down, stepping down, not primary
		64, 133, 134, 262, // no majority, no suitable member, an internal time limit
		18, 462, 14031, // authentication, rate limited, out of disk
	}, number)
}

// statementError is MongoDB refusing one statement.
type statementError struct {
	// Index counts from the first statement that was run together.
	Index   int
	Code    int
	Message string
	// Info is MongoDB's errInfo, which can hold stored data.
	Info bson.Raw
	// Labels are those of the whole reply.
	Labels []string
}

// HasErrorLabel makes it a mongo.LabeledError.
func (e *statementError) HasErrorLabel(label string) bool { return slices.Contains(e.Labels, label) }

func (e *statementError) Error() string {
	return fmt.Sprintf("statement %d: MongoDB error %d: %s", e.Index, e.Code, e.Message)
}

// Code is MongoDB's code for an error, or zero.
func Code(err error) int {
	if statement, ok := errors.AsType[*statementError](err); ok {
		return statement.Code
	}
	if server, ok := errors.AsType[mongo.ServerError](err); ok {
		if codes := server.ErrorCodes(); len(codes) > 0 {
			return codes[0]
		}
	}
	return 0
}
