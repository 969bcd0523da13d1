package client

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/period"
	"github.com/leasedhq/leased/internal/wire"
)

// OncePer makes the current period the [JobKey]: "hour", "day", "week", "month" or a
// duration that divides a day, such as "5m". A nil zone is UTC. With Wait(0), a
// host skips the run with [ErrHeld] while another has it.
//
// A call in the last 30 s of a period, or its last tenth if that is less, is taken
// for a timer that fired early: it waits for the next period and runs that. A period
// never runs after a later one has completed, and the service reports the job as
// overdue once a whole period has passed without a success. Those two need
// `leased upgrade`; the key does not.
func OncePer(length string, zone *time.Location) LeaseOption {
	return func(s *leaseSettings) { s.oncePer = &oncePer{length, cmp.Or(zone, time.UTC)} }
}

type oncePer struct {
	length string
	zone   *time.Location
}

// Slot makes the run with this [JobKey] one of a schedule that the caller works out.
// The API's Slot lists the refusals, which come as an [*Error]. A slot that sets
// neither a slack nor a number of tries goes by its key alone where the service has
// not been upgraded; any other fails there.
func Slot(slot *leasedv1.Slot) LeaseOption {
	return func(s *leaseSettings) { s.slot = proto.CloneOf(slot) }
}

// choosePeriod turns OncePer into a key and a slot, which then hold for the whole call.
func (s *leaseSettings) choosePeriod() error {
	switch {
	case s.oncePer == nil:
		return nil
	case s.jobKey != "" || s.slot != nil:
		return wire.InvalidField("OncePer", "makes the job key, so it cannot be combined with JobKey or Slot")
	case s.oncePer.zone == time.Local:
		return wire.InvalidField("OncePer", "needs a zone that is the same on every host, not time.Local")
	}
	periods, err := period.Parse(s.oncePer.length, s.oncePer.zone)
	if err != nil {
		return wire.InvalidField("OncePer", "was refused: %v", err)
	}
	s.jobKey, s.slot = periods.Current(time.Now())
	s.notBefore = s.slot.GetTime().AsTime()
	return nil
}

// sendAcquire uses the RPC that cannot skip the slot, if the slot has limits to keep.
func sendAcquire(ctx context.Context, connection *endpoints.Connection, request *leasedv1.AcquireRequest, seats int, option grpc.CallOption) (*leasedv1.Lease, error) {
	if slot := request.GetSlot(); slot.GetMaxTries() == 0 && slot.GetOverdueAfter() == nil {
		return connection.Acquire(ctx, request, seats, option)
	}
	response, err := connection.Leases.AcquireSlot(ctx, &leasedv1.AcquireSlotRequest{Acquire: request}, option)
	return response.GetLease(), err
}

// JobKey is the key that the tenure was granted for, such as the period that [OncePer] chose.
func (l *Lease) JobKey() string { return l.settings.jobKey }

// Report sets how the work ended, for the release to put in the lease's history. The
// first report counts. [Client.Lead] makes one when its function returns.
func (l *Lease) Report(outcome *leasedv1.Outcome) {
	if outcome == nil {
		return
	}
	// Neither a huge text nor a broken one may fail the release.
	sendable := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), wire.MaxReasonBytes)], "?") }
	outcome = proto.CloneOf(outcome)
	outcome.Error = sendable(outcome.GetError())
	outcome.Signal = sendable(outcome.GetSignal())
	l.outcome.CompareAndSwap(nil, outcome)
}

// outcomeOf judges the result of Lead's function. stop is why it was told to stop, if it was.
func outcomeOf(err, stop error, jobCompleted bool) *leasedv1.Outcome {
	var kind leasedv1.OutcomeKind
	switch {
	case err == nil && (stop == nil || jobCompleted):
		return &leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED}
	case stop == nil:
		kind = leasedv1.OutcomeKind_OUTCOME_KIND_FAILED
	case errors.Is(stop, ErrStalled) || errors.Is(stop, context.DeadlineExceeded):
		kind = leasedv1.OutcomeKind_OUTCOME_KIND_TIMED_OUT
	default:
		kind = leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED
	}
	if err == nil || errors.Is(err, context.Canceled) {
		err = cmp.Or(stop, err)
	}
	return &leasedv1.Outcome{Kind: kind, Error: err.Error()}
}
