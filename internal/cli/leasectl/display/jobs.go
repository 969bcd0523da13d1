package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// Jobs prints a row for each scheduled job.
func (p Printer) Jobs(response *leasedv1.ListJobsResponse) error {
	rows := [][]string{{"NAME", "STATUS", "SCHEDULE", "LAST SUCCESS", "LAST TRY", "OUTCOME", "NEXT SLOT", "WHY"}}
	for _, state := range response.GetStates() {
		job := state.GetJob()
		var succeeded, tried, ended string
		if success := job.GetLastSuccess(); success != nil {
			succeeded = p.age(success.GetCompletedAt()) + " ago"
		}
		if try := job.GetLastTry(); try != nil {
			tried = p.age(try.GetEndedAt()) + " ago"
			ended = shorten(tryOutcome(try))
		}
		rows = append(rows, []string{
			state.GetName(), p.jobStatus(state), shorten(job.GetSlot().GetSchedule()), succeeded, tried, ended,
			p.clock(job.GetSlot().GetNextTime()), p.why(state),
		})
	}
	return p.print(response, rows)
}

// Job prints one scheduled job and its history. Its JSON is that of Jobs.
func (p Printer) Job(state *leasedv1.LeaseState, history *leasedv1.HistoryResponse) error {
	rows := slices.Concat([][]string{{"Name:", state.GetName()}}, p.jobRows(state), [][]string{nil})
	if err := p.print(&leasedv1.ListJobsResponse{States: []*leasedv1.LeaseState{state}}, rows); err != nil || p.JSON {
		return err
	}
	return p.History(history)
}

func (p Printer) jobRows(state *leasedv1.LeaseState) [][]string {
	job := state.GetJob()
	if job == nil {
		return nil
	}
	rows := [][]string{{"Schedule:", job.GetSlot().GetSchedule()}, {"Job status:", p.jobStatus(state)}}
	if why := p.why(state); why != "" {
		rows = append(rows, []string{"Why:", why})
	}
	if success := job.GetLastSuccess(); success != nil {
		rows = append(rows, []string{"Last success:", fmt.Sprintf("%s, at %s, job %s", success.GetHolder(), p.clock(success.GetCompletedAt()), success.GetJobKey())})
	}
	if try := job.GetLastTry(); try != nil {
		rows = append(rows, []string{"Last try:", fmt.Sprintf("%s, ended %s, %s", try.GetLease().GetHolder(), p.clock(try.GetEndedAt()), summary(try))})
	}
	return append(rows, []string{"Next slot:", p.clock(job.GetSlot().GetNextTime())}, []string{"Overdue at:", p.clock(job.GetOverdueAt())})
}

func (p Printer) jobStatus(state *leasedv1.LeaseState) string {
	switch job := state.GetJob(); {
	case job.GetOverdue():
		return "overdue"
	case state.GetLease().GetSlot() != nil:
		return "running"
	case lastTryFailed(job):
		return "failed"
	case p.nextSlotHasCome(job):
		return "due"
	default:
		return "ok"
	}
}

// why lists what has kept the job from succeeding, or would.
func (p Printer) why(state *leasedv1.LeaseState) string {
	var reasons []string
	job, lease := state.GetJob(), state.GetLease()
	if state.GetDisabled() {
		reasons = append(reasons, withReason("disabled", state.GetDisabledReason()))
	}
	for _, ban := range state.GetBans() {
		reasons = append(reasons, withReason(ban.GetHolder()+" is banned", ban.GetReason()))
	}
	if lastTryFailed(job) {
		tried := job.GetLastTry().GetLease()
		reasons = append(reasons, fmt.Sprintf("%s of %s on %s: %s", tryNumber(tried), tried.GetJobKey(), tried.GetHolder(), tryOutcome(job.GetLastTry())))
	}
	switch {
	case lease != nil:
		reasons = append(reasons, fmt.Sprintf("%s has been running %s for %s", lease.GetHolder(), cmp.Or(lease.GetJobKey(), "without a job key"), p.age(lease.GetAcquiredAt())))
	case p.nextSlotHasCome(job):
		reasons = append(reasons, "no host has started the slot of "+p.clock(job.GetSlot().GetNextTime())+" or a later one")
	}
	return strings.Join(reasons, "; ")
}

func (p Printer) nextSlotHasCome(job *leasedv1.Job) bool {
	return job.GetSlot().GetNextTime().AsTime().Before(p.Now())
}

// lastTryFailed allows for a running try that has completed its job with a write.
func lastTryFailed(job *leasedv1.Job) bool {
	try := job.GetLastTry()
	return try != nil && try.GetLease().GetGeneration() > job.GetLastSuccess().GetGeneration()
}

func tryNumber(lease *leasedv1.Lease) string {
	if limit := lease.GetSlot().GetMaxTries(); limit > 0 {
		return fmt.Sprintf("try %d/%d", lease.GetTryNumber(), limit)
	}
	return fmt.Sprintf("try %d", lease.GetTryNumber())
}

// tryOutcome gives the tenure's end where that says more than the holder did, as after a crash.
func tryOutcome(try *leasedv1.PastTenure) string {
	switch {
	case try.GetOutcome() == nil && try.GetJobCompleted():
		return "completed"
	case try.GetOutcome() == nil || try.GetEndReason() != leasedv1.EndReason_END_REASON_RELEASED:
		return ending(try)
	default:
		return outcome(try.GetOutcome())
	}
}

// Retired prints the outcome of RetireJob.
func (p Printer) Retired(name string, response *leasedv1.RetireJobResponse) error {
	if !response.GetRetired() {
		return p.printf(response, "%s has no scheduled job", name)
	}
	return p.printf(response, "retired the job of %s; a host that still runs it will declare it again", name)
}
