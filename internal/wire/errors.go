package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// Domain is the domain of every ErrorInfo that the service sends.
const Domain = "leased"

const reasonPrefix = "ERROR_REASON_"

// Reason is a member of the proto's ErrorReason.
type Reason = leasedv1.ErrorReason

// The reasons, under shorter names.
const (
	LeaseHeld         = leasedv1.ErrorReason_ERROR_REASON_LEASE_HELD
	LeaseLost         = leasedv1.ErrorReason_ERROR_REASON_LEASE_LOST
	StaleGeneration   = leasedv1.ErrorReason_ERROR_REASON_STALE_GENERATION
	LeaseDisabled     = leasedv1.ErrorReason_ERROR_REASON_LEASE_DISABLED
	HolderBanned      = leasedv1.ErrorReason_ERROR_REASON_HOLDER_BANNED
	JobCompleted      = leasedv1.ErrorReason_ERROR_REASON_JOB_COMPLETED
	ExpectationFailed = leasedv1.ErrorReason_ERROR_REASON_EXPECTATION_FAILED
	DuplicateKey      = leasedv1.ErrorReason_ERROR_REASON_DUPLICATE_KEY
	WriteRejected     = leasedv1.ErrorReason_ERROR_REASON_WRITE_REJECTED
	WriteTimeout      = leasedv1.ErrorReason_ERROR_REASON_WRITE_TIMEOUT
	FieldInvalid      = leasedv1.ErrorReason_ERROR_REASON_INVALID_FIELD
	CursorInvalid     = leasedv1.ErrorReason_ERROR_REASON_INVALID_CURSOR
	RequestIDReused   = leasedv1.ErrorReason_ERROR_REASON_REQUEST_ID_REUSED
	Unauthenticated   = leasedv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED
	NotAllowed        = leasedv1.ErrorReason_ERROR_REASON_NOT_ALLOWED
	Overloaded        = leasedv1.ErrorReason_ERROR_REASON_OVERLOADED
	StoreUnavailable  = leasedv1.ErrorReason_ERROR_REASON_STORE_UNAVAILABLE
	SlotAhead         = leasedv1.ErrorReason_ERROR_REASON_SLOT_AHEAD
	SlotSuperseded    = leasedv1.ErrorReason_ERROR_REASON_SLOT_SUPERSEDED
	SlotExhausted     = leasedv1.ErrorReason_ERROR_REASON_SLOT_EXHAUSTED
	SlotBackoff       = leasedv1.ErrorReason_ERROR_REASON_SLOT_BACKOFF
	NoSuchWaiter      = leasedv1.ErrorReason_ERROR_REASON_NO_SUCH_WAITER
	SeatsDiffer       = leasedv1.ErrorReason_ERROR_REASON_SEATS_DIFFER
	NoGateway         = leasedv1.ErrorReason_ERROR_REASON_NO_GATEWAY
	UpgradeNeeded     = leasedv1.ErrorReason_ERROR_REASON_UPGRADE_NEEDED
)

// Error is an error of the API. gRPC sends it as a status with an ErrorInfo.
type Error struct {
	Reason  Reason
	Message string
	// Details is the ErrorInfo's metadata; errors.proto lists its keys.
	Details map[string]string
}

// Errorf makes an Error.
func Errorf(reason Reason, format string, arguments ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, arguments...), Details: map[string]string{}}
}

// InvalidField reports a field and the rule that it breaks. The rule reads on
// from the field's name: "is required".
func InvalidField(field, rule string, arguments ...any) *Error {
	return BrokenRule(FieldInvalid, field, fmt.Sprintf(rule, arguments...))
}

// BrokenRule is InvalidField for any reason that names a field and a rule.
func BrokenRule(reason Reason, field, rule string) *Error {
	return Errorf(reason, "%s %s", field, rule).With("field", field).With("rule", rule)
}

// Busy reports a full queue and when to try again.
func Busy(what string, retryAfter time.Duration) *Error {
	return Errorf(Overloaded, "too many %s; retry in %v", what, retryAfter).
		With("retry_after_ms", retryAfter.Milliseconds())
}

// Unavailable says why this instance has no answer. The server adds what that means for the request.
func Unavailable(why string) *Error { return Errorf(StoreUnavailable, "%s", why) }

// NotCurrent reports a tenure that has ended for endReason, or for an unknown one if that is empty.
func NotCurrent(reason Reason, generation int64, endReason string) *Error {
	why := "is not current"
	if endReason != "" {
		why = "has ended (" + endReason + ")"
	}
	return Errorf(reason, "generation %d %s", generation, why).With("generation", generation).With("end_reason", EndReasonName(endReason))
}

// EndReasonName spells a stored end reason as the proto's enum does, less its prefix.
func EndReasonName(endReason string) string { return cmp.Or(strings.ToUpper(endReason), "UNSPECIFIED") }

// NeedsUpgrade refuses a feature, such as "the gateway", before the switch to stored format 2.
func NeedsUpgrade(feature string) *Error {
	return Errorf(UpgradeNeeded, "%s needs stored format 2: once no older instance is left, run `leased upgrade`", feature).With("feature", feature)
}

// NoJob refuses complete_job for a tenure that has no job.
func NoJob() *Error {
	return InvalidField("complete_job", "needs a tenure that was acquired with a job_key")
}

// ReusedID refuses a request that has another request's id.
func ReusedID() *Error {
	return BrokenRule(RequestIDReused, "request_id", "has been used for a different request on this lease")
}

// With adds one detail and returns e.
func (e *Error) With(key string, value any) *Error {
	e.Details[key] = fmt.Sprint(value)
	return e
}

func (e *Error) Error() string { return ReasonName(e.Reason) + ": " + e.Message }

// RetryAfter is how long the service asked the caller to wait, or zero.
func (e *Error) RetryAfter() time.Duration {
	milliseconds, _ := strconv.ParseInt(e.Details["retry_after_ms"], 10, 64)
	return time.Duration(milliseconds) * time.Millisecond
}

// GRPCStatus is the one place where an Error becomes a status.
func (e *Error) GRPCStatus() *status.Status {
	// Messages quote callers' documents, and protobuf refuses broken UTF-8.
	metadata := make(map[string]string, len(e.Details))
	for key, value := range e.Details {
		metadata[key] = strings.ToValidUTF8(value, "?")
	}
	details := []protoadapt.MessageV1{
		&errdetails.ErrorInfo{Domain: Domain, Reason: ReasonName(e.Reason), Metadata: metadata},
	}
	if delay := e.RetryAfter(); delay > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	}
	plain := status.New(code(e.Reason), strings.ToValidUTF8(e.Message, "?"))
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed
	}
	return plain
}

// FromError finds the Error in err, which may have come over gRPC. It returns
// nil for any other error, such as a broken connection or a deadline.
func FromError(err error) *Error {
	if local, ok := errors.AsType[*Error](err); ok {
		return local
	}
	received, _ := status.FromError(err)
	for _, detail := range received.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == Domain {
			return &Error{Reason: ParseReason(info.GetReason()), Message: received.Message(), Details: info.GetMetadata()}
		}
	}
	return nil
}

// ReasonOf is the reason of the Error in err, or the enum's zero value.
func ReasonOf(err error) Reason {
	if known := FromError(err); known != nil {
		return known.Reason
	}
	return leasedv1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

// ReasonName is a reason as ErrorInfo spells it, such as LEASE_HELD.
func ReasonName(reason Reason) string { return strings.TrimPrefix(reason.String(), reasonPrefix) }

// ParseReason is the inverse of ReasonName.
func ParseReason(name string) Reason { return Reason(leasedv1.ErrorReason_value[reasonPrefix+name]) }

func code(reason Reason) codes.Code {
	switch reason {
	case LeaseHeld, WriteTimeout:
		return codes.Aborted
	case LeaseLost, StaleGeneration, LeaseDisabled, HolderBanned, ExpectationFailed, NoSuchWaiter, NoGateway, UpgradeNeeded:
		return codes.FailedPrecondition
	case SlotAhead, SlotSuperseded, SlotExhausted, SlotBackoff, SeatsDiffer:
		return codes.FailedPrecondition
	case JobCompleted, DuplicateKey:
		return codes.AlreadyExists
	case WriteRejected, FieldInvalid, CursorInvalid, RequestIDReused:
		return codes.InvalidArgument
	case Unauthenticated:
		return codes.Unauthenticated
	case NotAllowed:
		return codes.PermissionDenied
	case Overloaded:
		return codes.ResourceExhausted
	case StoreUnavailable:
		return codes.Unavailable
	default:
		return codes.Unknown
	}
}
