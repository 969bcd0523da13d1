package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/leasedhq/leased/internal/store"
)

// MongoDB's error codes.
const (
	codeUnauthorized        = 13
	codeLockTimeout         = 24
	codePathNotViable       = 28
	codeNamespaceExists     = 48
	codeTimeLimit           = 50
	codeWriteConflict       = 112
	codeNoTransaction       = 251
	codeTransactionTooLarge = 257
	codeNotInTransaction    = 263
	codeHistoryLost         = 286
	codeTooLarge            = 10334
	codeInterrupted         = 11601
	codeNotAPlace           = 16755
)

// describe gives an error of a transaction's statements its place in the store's terms.
func describe(err error) *store.Error {
	if described, ok := errors.AsType[*store.Error](err); ok {
		return described
	}
	described := &store.Error{Failure: classify(err), Cause: err, Code: code(err), Report: failedReply(err), OfCommand: true}
	if refused, ok := errors.AsType[*statementError](err); ok {
		described.Index = refused.duplicateIndex()
		described.Fields = refused.invalidFields()
		described.Report = refused.Report
		described.OfCommand = refused.OfCommand
	}
	return described
}

// failedReply is the reply of a command that failed as a whole, or nil.
func failedReply(err error) bson.Raw {
	failed, _ := errors.AsType[mongo.CommandError](err)
	return failed.Raw
}

// describeCommit takes even a commit that reports being interrupted to have an unknown
// outcome. The exceptions are MongoDB aborting it for what a caller wrote: a change too
// large for the oplog, or a collection created across shards. Those fail on every try.
func describeCommit(err error) *store.Error {
	described := &store.Error{Failure: store.Unknown, Cause: fmt.Errorf("commit: %w", err), Code: code(err), Report: failedReply(err), OfCommand: true}
	if slices.Contains([]int{codeTransactionTooLarge, codeTooLarge, codeNotInTransaction}, described.Code) {
		described.Failure = store.Rejected
	}
	return described
}

func classify(err error) store.Failure {
	_, noServer := errors.AsType[topology.ServerSelectionError](err)
	number := code(err)
	switch {
	case noServer:
		return store.Unknown
	case errors.Is(err, errMissingPage), errors.Is(err, errMalformed):
		// These are one lease's fault, so the others of its group must be tried without it.
		return store.Rejected
	case number == codeTimeLimit, errors.Is(err, context.DeadlineExceeded), mongo.IsTimeout(err):
		return store.Timeout
	case slices.Contains([]int{codeWriteConflict, codeLockTimeout, codeNoTransaction, codeInterrupted}, number):
		return store.Conflict
	case number == 0, mongo.IsNetworkError(err), outage(number), hasLabel(err, "SystemOverloadedError"):
		return store.Unknown
	case hasLabel(err, "TransientTransactionError"):
		return store.Conflict
	case hasLabel(err, "RetryableError"), hasLabel(err, "RetryableWriteError"):
		return store.Unknown
	}
	return store.Rejected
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
	// Report and OfCommand are as in store.Error.
	Report    bson.Raw
	OfCommand bool
}

// HasErrorLabel makes it a mongo.LabeledError.
func (e *statementError) HasErrorLabel(label string) bool { return slices.Contains(e.Labels, label) }

func (e *statementError) Error() string {
	return fmt.Sprintf("statement %d: MongoDB error %d: %s", e.Index, e.Code, e.Message)
}

// code is MongoDB's code for an error, or zero.
func code(err error) int {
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
