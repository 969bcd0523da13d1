package display

import (
	"fmt"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// Released prints the outcome of Release.
func (p Printer) Released(request *leasedv1.ReleaseRequest, response *leasedv1.ReleaseResponse) error {
	job := ""
	if request.GetCompleteJob() {
		job = ", and its job is complete"
	}
	name, generation := request.GetName(), request.GetGeneration()
	switch response.GetOutcome() {
	case leasedv1.ReleaseOutcome_RELEASE_OUTCOME_RELEASED:
		return p.printf(response, "generation %d of %s is released%s", generation, name, job)
	case leasedv1.ReleaseOutcome_RELEASE_OUTCOME_ALREADY_ENDED:
		return p.printf(response, "generation %d of %s had already ended: %s%s", generation, name, word(response.GetEndReason(), "END_REASON_"), job)
	case leasedv1.ReleaseOutcome_RELEASE_OUTCOME_NOT_FOUND:
		return p.printf(response, "nothing was released: %s has no record of generation %d", name, generation)
	default:
		// An instance of an earlier release says no more than this.
		return p.printf(response, "generation %d of %s is not current%s", generation, name, job)
	}
}

// Checked prints the outcome of Check.
func (p Printer) Checked(response *leasedv1.CheckResponse) error {
	switch {
	case response.GetCurrent():
		return p.printf(response, "current")
	case response.GetEndReason() == leasedv1.EndReason_END_REASON_UNSPECIFIED:
		return p.printf(response, "not current")
	default:
		return p.printf(response, "not current: %s", word(response.GetEndReason(), "END_REASON_"))
	}
}

// URI prints a tenure's connection string alone.
func (p Printer) URI(response *leasedv1.FencedURIResponse) error {
	return p.printf(response, "%s", response.GetUri())
}

// Written prints a row for each operation of a fenced write.
func (p Printer) Written(response *leasedv1.FencedWriteResponse) error {
	rows := [][]string{{"OPERATION", "MATCHED", "MODIFIED", "INSERTED", "DELETED", "ID"}}
	for index, result := range response.GetResults() {
		rows = append(rows, []string{
			fmt.Sprint(index), fmt.Sprint(result.GetMatched()), fmt.Sprint(result.GetModified()),
			fmt.Sprint(result.GetInserted()), fmt.Sprint(result.GetDeleted()), result.GetId().GetJson(),
		})
	}
	return p.print(response, rows)
}

// Revoked prints the outcome of Revoke.
func (p Printer) Revoked(name string, response *leasedv1.RevokeResponse) error {
	lease := response.GetRevoked().GetLease()
	if lease == nil {
		return p.printf(response, "nobody holds %s", name)
	}
	if response.GetRevoked().GetEndReason() != leasedv1.EndReason_END_REASON_REVOKED && lease.GetBounds() != nil {
		return p.printf(response, "%s no longer waits for generation %d of %s, which had ended", name, lease.GetGeneration(), lease.GetHolder())
	}
	return p.printf(response, "revoked generation %d of %s from %s", lease.GetGeneration(), name, lease.GetHolder())
}

// Disabled prints the outcome of Disable.
func (p Printer) Disabled(name string, response *leasedv1.DisableResponse) error {
	if lease := response.GetState().GetLease(); lease != nil {
		return p.printf(response, "disabled %s; %s holds it until that tenure ends", name, lease.GetHolder())
	}
	return p.printf(response, "disabled %s", name)
}

// Enabled prints the outcome of Enable.
func (p Printer) Enabled(name string, response *leasedv1.EnableResponse) error {
	return p.printf(response, "enabled %s", name)
}

// Forgotten prints the outcome of ForgetJob.
func (p Printer) Forgotten(request *leasedv1.ForgetJobRequest, response *leasedv1.ForgetJobResponse) error {
	if !response.GetForgotten() {
		return p.printf(response, "job %s of %s was not complete", request.GetJobKey(), request.GetName())
	}
	return p.printf(response, "job %s of %s can run again", request.GetJobKey(), request.GetName())
}

// Purged prints the outcome of Purge.
func (p Printer) Purged(response *leasedv1.PurgeResponse) error {
	return p.printf(response, "leases purged: %d", response.GetPurged())
}
