package lease

// ReportKind says how a tenure's work ended.
type ReportKind string

// The ways in which work ends. Each is the API's name in lower case.
const (
	Completed ReportKind = "completed"
	Failed    ReportKind = "failed"
	Stopped   ReportKind = "stopped"
	TimedOut  ReportKind = "timed_out"
)

// Report is the outcome of a tenure's work, as its holder gave it. No rule depends on
// it, and it is never altered.
type Report struct {
	Kind       ReportKind
	ExitStatus int32
	Signal     string
	Error      string
}

// reportLate adds a report to a tenure that ended without its holder. The first one stays.
func (c *Change) reportLate(past Tenure, report *Report) {
	if report == nil || past.Report != nil || past.EndReason != Expired && past.EndReason != Revoked {
		return
	}
	past.Report = report
	c.Reported = append(c.Reported, past)
	if schedule := c.State.Schedule; schedule != nil && schedule.LastTry != nil && schedule.LastTry.Generation == past.Generation {
		c.reviseSchedule().LastTry = &past
	}
	if c.State.Tenure.Generation == past.Generation {
		c.revise().Tenure.Report = report
		c.emit(EventReported)
	}
}
