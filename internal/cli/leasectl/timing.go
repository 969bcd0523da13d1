package leasectl

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/calendar"
	"github.com/leasedhq/leased/internal/period"
	"github.com/leasedhq/leased/internal/wire"
)

// LongestSlack is the most that the service takes for --overdue-after.
const LongestSlack = 366 * 24 * time.Hour

// ForPeriod makes the job that of the current period. Without a slack it asks for nothing
// that an older instance lacks.
func (j Job) ForPeriod(periods period.Period, slack time.Duration) Job {
	j.JobKey, j.slot = periods.Current(time.Now())
	j.notBefore = j.slot.GetTime().AsTime()
	if slack > 0 {
		j.slot.OverdueAfter = durationpb.New(slack)
	}
	return j
}

// ForSlot makes the job that of one slot of a schedule. A slack of zero lasts until the next slot.
func (j Job) ForSlot(schedule calendar.Schedule, slot calendar.Slot, slack time.Duration) Job {
	if slack == 0 {
		// Stating it makes a service that cannot keep slots refuse this one.
		slack = min(slot.Interval(), LongestSlack)
	}
	// A schedule is ASCII, and only a label, so a very long one can be cut anywhere.
	label := schedule.String()
	j.JobKey = slot.Key()
	j.slot = &leasedv1.Slot{
		Time: timestamppb.New(slot.Time), NextTime: timestamppb.New(slot.Next),
		Schedule: label[:min(len(label), wire.MaxLabelBytes)], OverdueAfter: durationpb.New(slack),
	}
	return j
}
