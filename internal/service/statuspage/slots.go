package statuspage

import (
	"maps"
	"slices"
	"time"
)

// slotsShown is two weeks of a nightly job.
const slotsShown = 14

// slot is what became of one scheduled time. The service parses no schedule, so
// a stretch of slots that nobody ran is one of these, whatever their number.
type slot struct {
	// Status is completed, running, failed, due or missed.
	Status string
	Time   time.Time
	// Next is the time of the following slot. It is zero for a stretch that has not ended.
	Next time.Time
	// Tries is newest first.
	Tries []tenure
}

// slotsOf takes tenures newest first, and returns their slots and the gaps between them, oldest first.
func slotsOf(tenures []tenure) []slot {
	tries := map[int64][]tenure{}
	// A backfill completes a slot's job key without naming the slot.
	completed := map[string]bool{}
	for _, one := range tenures {
		if one.GetJobCompleted() {
			completed[one.GetLease().GetJobKey()] = true
		}
		if declared := one.GetLease().GetSlot(); declared != nil {
			at := declared.GetTime().AsTime().UnixMilli()
			tries[at] = append(tries[at], one)
		}
	}

	var slots []slot
	for _, at := range slices.Sorted(maps.Keys(tries)) {
		latest := tries[at][0]
		declared := latest.GetLease().GetSlot()
		one := slot{Status: "failed", Time: declared.GetTime().AsTime(), Next: declared.GetNextTime().AsTime(), Tries: tries[at]}
		switch {
		case latest.End == "held":
			one.Status = "running"
		case completed[latest.GetLease().GetJobKey()]:
			one.Status = "completed"
		}
		if len(slots) > 0 {
			before := slots[len(slots)-1]
			// After a change of schedule, the old one's next slot was never owed.
			sameSchedule := before.Tries[0].GetLease().GetSlot().GetSchedule() == declared.GetSchedule()
			if sameSchedule && before.Next.Before(one.Time) {
				slots = append(slots, slot{Status: "missed", Time: before.Next, Next: one.Time})
			}
		}
		slots = append(slots, one)
	}
	return slots
}

// recentSlots is the job's latest slots, up to the one that is waiting for a host, if any.
func (s summary) recentSlots(tenures []tenure) []slot {
	if s.GetJob() == nil {
		return nil
	}
	slots := slotsOf(tenures)
	if s.Unstarted() {
		latest := s.GetJob().GetSlot()
		waiting := slot{Status: "due", Time: latest.GetNextTime().AsTime()}
		if s.Now.Sub(waiting.Time) > latest.GetOverdueAfter().AsDuration() {
			waiting.Status = "missed"
		}
		slots = append(slots, waiting)
	}
	return slots[max(0, len(slots)-slotsShown):]
}
