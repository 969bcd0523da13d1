package protocol

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Code is an error code with its codeName.
type Code struct {
	Number int32
	Name   string
}

// MongoDB's codes that the gateway gives or looks for.
var (
	InternalError        = Code{1, "InternalError"}
	BadValue             = Code{2, "BadValue"}
	HostUnreachable      = Code{6, "HostUnreachable"}
	FailedToParse        = Code{9, "FailedToParse"}
	Unauthorized         = Code{13, "Unauthorized"}
	TypeMismatch         = Code{14, "TypeMismatch"}
	Overflow             = Code{15, "Overflow"}
	AuthenticationFailed = Code{18, "AuthenticationFailed"}
	InvalidBSON          = Code{22, "InvalidBSON"}
	CursorNotFound       = Code{43, "CursorNotFound"}
	NamespaceExists      = Code{48, "NamespaceExists"}
	ImmutableField       = Code{66, "ImmutableField"}
	InvalidOptions       = Code{72, "InvalidOptions"}
	CommandNotSupported  = Code{115, "CommandNotSupported"}
	NoSuchTransaction    = Code{251, "NoSuchTransaction"}
	TooManySessions      = Code{261, "TooManyLogicalSessions"}
	ExceededTimeLimit    = Code{262, "ExceededTimeLimit"}
	MechanismUnavailable = Code{334, "MechanismUnavailable"}
	TooLarge             = Code{10334, "BSONObjectTooLarge"}
	Interrupted          = Code{11601, "Interrupted"}
)

// StaleGeneration is the gateway's own code. MongoDB does not use its number, so no driver retries it.
var StaleGeneration = Code{74200, "StaleGeneration"}

// The labels by which drivers decide what to send again.
const (
	RetryableWrite        = "RetryableWriteError"
	TransientTransaction  = "TransientTransactionError"
	ResumableChangeStream = "ResumableChangeStreamError"
)

// Error is a command's failure at the top level of its reply.
type Error struct {
	Code    Code
	Message string
	Labels  []string
}

// Errorf makes an Error.
func Errorf(code Code, format string, arguments ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, arguments...)}
}

func (e *Error) Error() string { return e.Code.Name + ": " + e.Message }

// Labelled returns a copy with these labels.
func (e *Error) Labelled(labels ...string) *Error {
	return &Error{Code: e.Code, Message: e.Message, Labels: labels}
}

// Reply is the error as MongoDB would send it.
func (e *Error) Reply() bson.Raw {
	fields := []Change{Set("ok", 0.0), Set("errmsg", e.Message), Set("code", e.Code.Number), Set("codeName", e.Code.Name)}
	if len(e.Labels) > 0 {
		fields = append(fields, Set("errorLabels", e.Labels))
	}
	return Document(fields...)
}

// OK makes the reply to a command that succeeded.
func OK(fields ...Change) bson.Raw { return Document(append(fields, Set("ok", 1.0))...) }

// Failure returns the error at the top level of a reply, or nil.
func Failure(reply bson.Raw) *Error {
	if ok, _ := reply.Lookup("ok").AsInt64OK(); ok == 1 {
		return nil
	}
	failure := &Error{}
	failure.Code.Number, _ = reply.Lookup("code").Int32OK()
	failure.Code.Name, _ = reply.Lookup("codeName").StringValueOK()
	failure.Message, _ = reply.Lookup("errmsg").StringValueOK()
	for _, label := range Fields(reply.Lookup("errorLabels").Value) {
		failure.Labels = append(failure.Labels, label.StringValue())
	}
	return failure
}
