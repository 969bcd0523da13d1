package store

import "errors"

// Failure is what an error says about trying again. With all but Unknown,
// nothing of the transaction was applied.
type Failure int

const (
	// Unknown is a failed commit, which may have taken effect, or no database to talk to.
	Unknown Failure = iota
	// Conflict is another transaction in the way, or this one having been killed.
	Conflict
	// Stale rests on something that has since changed: read it and try again.
	Stale
	// Replay is a receipt that exists: read the receipts and try again.
	Replay
	// Fenced is a write whose tenure has no fence.
	Fenced
	// Timeout is a statement that ran past its deadline.
	Timeout
	// Rejected is a statement that was refused for what it is or what it found.
	Rejected
)

// Error is a failed transaction.
type Error struct {
	Failure Failure
	// Cause is for the log, and not for callers: it can quote stored data.
	Cause error

	// The rest is known for some rejections. Code is MongoDB's.
	Code int
	// Culprit is the statement of Apply that failed.
	Culprit *Culprit
	// Index is the unique index that refused a document.
	Index string
	// Fields are those that a collection's validator objects to.
	Fields []string
	// Report is MongoDB's own error document, which can quote stored data. OfCommand
	// says that it was the whole reply, and not one of a reply's write errors.
	Report    []byte
	OfCommand bool
}

// Culprit is a statement's place among the writes of a transaction.
type Culprit struct{ Write, Statement int }

// CodeDuplicateKey is a unique index refusing a document.
const CodeDuplicateKey = 11000

func (e *Error) Error() string { return e.Cause.Error() }
func (e *Error) Unwrap() error { return e.Cause }

// Classify sorts an error of Transact.
func Classify(err error) Failure {
	if failed, ok := errors.AsType[*Error](err); ok {
		return failed.Failure
	}
	return Unknown
}
