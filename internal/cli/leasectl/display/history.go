package display

import (
	"fmt"
	"strings"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// History prints a row for each past tenure and, below them, for each action of an operator.
func (p Printer) History(response *leasedv1.HistoryResponse) error {
	rows := [][]string{{"GENERATION", "HOLDER", "FROM", "ACQUIRED", "HELD", "OUTCOME", "JOB", "ENDED"}}
	for _, tenure := range response.GetTenures() {
		lease, from := tenure.GetLease(), tenure.GetPeer()
		if tenure.GetPrincipal() != "" {
			from = tenure.GetPrincipal() + "@" + from
		}
		job := lease.GetJobKey()
		if tenure.GetJobCompleted() {
			job += " (completed)"
		}
		rows = append(rows, []string{
			number(lease.GetGeneration()), lease.GetHolder(), from, p.clock(lease.GetAcquiredAt()),
			held(tenure), shorten(outcome(tenure.GetOutcome())), job, ending(tenure),
		})
	}
	if len(response.GetActions()) > 0 {
		rows = append(rows, nil, []string{"TIME", "BY", "ACTION", "REASON"})
	}
	for _, action := range response.GetActions() {
		rows = append(rows, []string{p.clock(action.GetTime()), action.GetActor(), p.action(action), action.GetReason()})
	}
	return p.print(response, rows)
}

func (p Printer) action(action *leasedv1.Action) string {
	text := strings.ReplaceAll(word(action.GetKind(), "ACTION_KIND_"), "_", "-")
	switch {
	case action.GetUntil() != nil:
		return fmt.Sprintf("%s %s until %s", text, action.GetHolder(), p.clock(action.GetUntil()))
	case action.GetKind() == leasedv1.ActionKind_ACTION_KIND_HANDOVER:
		return text + " to " + action.GetHolder()
	case action.GetJobKey() != "":
		return text + " " + action.GetJobKey()
	default:
		return text
	}
}

// held does not use the tenure's duration, which an older instance leaves out.
func held(tenure *leasedv1.PastTenure) string {
	return span(tenure.GetEndedAt().AsTime().Sub(tenure.GetLease().GetAcquiredAt().AsTime()))
}

// outcome says how the work ended, if its holder reported that.
func outcome(reported *leasedv1.Outcome) string {
	if reported == nil {
		return ""
	}
	text := strings.ReplaceAll(word(reported.GetKind(), "OUTCOME_KIND_"), "_", " ")
	if reported.GetSignal() != "" {
		text += " (" + reported.GetSignal() + ")"
	}
	if reported.GetExitStatus() != 0 {
		text += fmt.Sprintf(" (exit %d)", reported.GetExitStatus())
	}
	return withReason(text, reported.GetError())
}

// summary gives an ended tenure's job key, duration, outcome and end.
func summary(tenure *leasedv1.PastTenure) string {
	text := "held " + held(tenure) + ", "
	if key := tenure.GetLease().GetJobKey(); key != "" {
		text = "job " + key + ", " + text
	}
	if tenure.GetOutcome() != nil {
		text += outcome(tenure.GetOutcome()) + ", "
	}
	return text + ending(tenure)
}
