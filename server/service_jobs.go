package server

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// keepsJobs reports whether slots and outcomes may be stored. An older instance would erase them.
func (s *service) keepsJobs() bool { return s.store.Format() >= store.Format2 }

func (s *service) AcquireSlot(ctx context.Context, request *leasedv1.AcquireSlotRequest) (*leasedv1.AcquireSlotResponse, error) {
	if request.GetAcquire().GetSlot() == nil {
		return nil, wire.InvalidField("slot", "is required")
	}
	if !s.keepsJobs() {
		return nil, wire.NeedsUpgrade("a scheduled job")
	}
	granted, err := s.acquire(ctx, request.GetAcquire(), terms{keepSlot: true})
	if err != nil {
		return nil, err
	}
	return &leasedv1.AcquireSlotResponse{Lease: granted}, nil
}

func (s *service) ListJobs(ctx context.Context, request *leasedv1.ListJobsRequest) (*leasedv1.ListJobsResponse, error) {
	if !s.keepsJobs() {
		return nil, wire.NeedsUpgrade("the list of jobs")
	}
	states, next, err := s.list(ctx, request, store.Scan{JobsOnly: true})
	if err != nil {
		return nil, err
	}
	return &leasedv1.ListJobsResponse{States: states, NextPageToken: next}, nil
}

// parseSlot returns nil for a request without one.
func parseSlot(request *leasedv1.AcquireRequest) (slot *lease.Slot, err error) {
	message := request.GetSlot()
	if message == nil {
		return slot, nil
	}
	at, timeErr := slotTime("slot.time", message.GetTime())
	next, nextErr := slotTime("slot.next_time", message.GetNextTime())
	slack, slackErr := duration("slot.overdue_after", message.GetOverdueAfter(), 0, 0, wire.MaxOverdueAfter)
	backoff, backoffErr := duration("slot.backoff", message.GetBackoff(), 0, 0, wire.MaxBackoff)
	err = cmp.Or(timeErr, nextErr, wire.CheckLabel("slot.schedule", message.GetSchedule()), slackErr, backoffErr)
	switch {
	case err != nil:
		return nil, err
	case request.GetJobKey() == "":
		return nil, wire.InvalidField("slot", "needs a job_key")
	case !next.After(at):
		return nil, wire.InvalidField("slot.next_time", "must be at least a millisecond after slot.time")
	case message.GetMaxTries() < 0:
		return nil, wire.InvalidField("slot.max_tries", "must not be negative")
	}
	return &lease.Slot{
		Time: at, Next: next, Schedule: message.GetSchedule(), Slack: cmp.Or(slack, next.Sub(at)), MaxTries: message.GetMaxTries(), Backoff: backoff,
	}, nil
}

func slotTime(field string, message *timestamppb.Timestamp) (time.Time, error) {
	if message == nil {
		return time.Time{}, wire.InvalidField(field, "is required")
	}
	if !message.IsValid() || message.GetSeconds() < 0 {
		return time.Time{}, wire.InvalidField(field, "must be a time from 1970 to 9999")
	}
	return message.AsTime().Truncate(time.Millisecond), nil
}

// parseOutcome returns nil for none.
func parseOutcome(message *leasedv1.Outcome) (report *lease.Report, err error) {
	if message == nil {
		return report, nil
	}
	kind, known := leasedv1.OutcomeKind_name[int32(message.GetKind())]
	if !known || message.GetKind() == leasedv1.OutcomeKind_OUTCOME_KIND_UNSPECIFIED {
		return nil, wire.InvalidField("outcome.kind", "must be COMPLETED, FAILED, STOPPED or TIMED_OUT")
	}
	return &lease.Report{
		Kind: lease.ReportKind(strings.ToLower(strings.TrimPrefix(kind, "OUTCOME_KIND_"))), ExitStatus: message.GetExitStatus(),
		Signal: oneLine(message.GetSignal(), wire.MaxSignalBytes), Error: oneLine(message.GetError(), wire.MaxReasonBytes),
	}, nil
}

func oneLine(text string, limit int) string {
	return strings.Map(func(character rune) rune {
		if unicode.IsControl(character) {
			return ' '
		}
		return character
	}, strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

func outcomeMessage(report *lease.Report) *leasedv1.Outcome {
	if report == nil {
		return nil
	}
	return &leasedv1.Outcome{
		Kind:       leasedv1.OutcomeKind(leasedv1.OutcomeKind_value["OUTCOME_KIND_"+strings.ToUpper(string(report.Kind))]),
		ExitStatus: report.ExitStatus, Signal: report.Signal, Error: report.Error,
	}
}

func slotMessage(slot *lease.Slot) *leasedv1.Slot {
	if slot == nil {
		return nil
	}
	return &leasedv1.Slot{
		Time: timestamp(slot.Time), NextTime: timestamp(slot.Next), Schedule: slot.Schedule,
		OverdueAfter: durationpb.New(slot.Slack), MaxTries: slot.MaxTries, Backoff: durationpb.New(slot.Backoff),
	}
}

func jobMessage(name string, schedule *lease.Schedule, now time.Time) *leasedv1.Job {
	if schedule == nil {
		return nil
	}
	message := &leasedv1.Job{
		Slot: slotMessage(&schedule.Latest), DueAt: timestamp(schedule.DueAt), OverdueAt: timestamp(schedule.OverdueAt()), Overdue: schedule.Overdue(now),
	}
	if success := schedule.LastSuccess; success != nil {
		message.LastSuccess = &leasedv1.Completion{
			JobKey: success.Key, Holder: success.Holder, Generation: success.Generation, CompletedAt: timestamp(success.CompletedAt),
		}
	}
	if schedule.LastTry != nil {
		message.LastTry = pastMessage(name, schedule.LastTry)
	}
	return message
}

func slotError(refusal *lease.Refusal) *wire.Error {
	// Rounded up, so that a caller who waits this long is not refused again.
	left := (refusal.TimeLeft + time.Millisecond - 1).Truncate(time.Millisecond)
	at := refusal.At.UTC().Format(time.RFC3339)
	switch refusal.Cause {
	case lease.CauseAhead:
		return wire.Errorf(wire.SlotAhead, "the slot is %v too far ahead of the service's clock, which reads %s: check this host's", left, at).
			With("retry_after_ms", left.Milliseconds())
	case lease.CauseSuperseded:
		return wire.Errorf(wire.SlotSuperseded, "the later slot %s has run, so this one can run only as a plain job key", at).With("later_slot", at)
	case lease.CauseExhausted:
		return wire.Errorf(wire.SlotExhausted, "try %d was the slot's last; an operator can forget its job key to allow more", refusal.Tries).
			With("tries", refusal.Tries)
	default:
		return wire.Errorf(wire.SlotBackoff, "try %d did not complete the slot, and the next may start in %v", refusal.Tries, left).
			With("tries", refusal.Tries).With("retry_after_ms", left.Milliseconds())
	}
}
