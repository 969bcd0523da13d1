// Package period names the period that a moment falls in: an hour, day, week or month,
// or an equal part of a day. Hosts that agree on the time and the zone get the same
// name, which makes it a job key.
//
// The names are stored by the service and shared with the clients in other languages,
// so their spelling must never change. sdk/README.md specifies them.
package period

import (
	"fmt"
	"sort"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	day   = 24 * time.Hour
	week  = 7 * day
	month = 31 * day

	// longestLead is how early a timer may fire. Cron fires on whole minutes, so half of
	// one tells a timer for 23:59 from an early one for midnight.
	longestLead = 30 * time.Second
	// longestShift is more than any zone moves its clocks by for the summer.
	longestShift = 3 * time.Hour
)

// Period divides the calendar of one zone.
type Period struct {
	text string
	// length is nominal: months differ, and clocks change.
	length time.Duration
	zone   *time.Location
}

// Parse reads hour, day, week, month or a duration that divides a day.
func Parse(text string, zone *time.Location) (Period, error) {
	length, named := map[string]time.Duration{"hour": time.Hour, "day": day, "week": week, "month": month}[text]
	if named {
		return Period{text, length, zone}, nil
	}
	length, err := time.ParseDuration(text)
	if err != nil {
		return Period{}, fmt.Errorf("unknown period %q: use hour, day, week, month or a duration that divides a day, such as 5m", text)
	}
	if length <= 0 || day%length != 0 || length%time.Millisecond != 0 {
		return Period{}, fmt.Errorf("period %q does not divide a day into equal parts of whole milliseconds, as 90s, 5m and 6h do", text)
	}
	return Period{text, length, zone}, nil
}

// Key names the period that contains moment.
func (p Period) Key(moment time.Time) string {
	local := moment.In(p.zone)
	switch p.length {
	case time.Hour:
		// The offset tells apart the two hours that share a number when clocks go back.
		return local.Format("2006-01-02T15Z07:00")
	case day:
		return local.Format(time.DateOnly)
	case week:
		year, number := local.ISOWeek()
		return fmt.Sprintf("%04d-W%02d", year, number)
	case month:
		return local.Format("2006-01")
	}
	_, offset := local.Zone()
	wallClock := moment.UTC().Add(time.Duration(offset) * time.Second)
	key := wallClock.Truncate(p.length).Format("2006-01-02T15:04:05.999")
	if p.length > time.Hour {
		// Like a day, such a period stretches or shrinks when the clocks change.
		return key
	}
	return key + local.Format("Z07:00")
}

// Current returns the key and the slot of the period that a run at now is for. Just
// before a period's end that is the next one, whose start the caller must wait for:
// otherwise a timer that fires early would find its job complete, and skip a run.
func (p Period) Current(now time.Time) (string, *leasedv1.Slot) {
	moment := now.Add(min(longestLead, p.length/10)).Truncate(time.Millisecond)
	start := moment.Add(time.Millisecond - p.untilKeyChanges(moment, -time.Millisecond))
	end := moment.Add(p.untilKeyChanges(moment, time.Millisecond))
	return p.Key(moment), &leasedv1.Slot{
		Time: timestamppb.New(start), NextTime: timestamppb.New(end), Schedule: fmt.Sprintf("once per %s %s", p.text, p.zone),
	}
}

// untilKeyChanges bisects for the distance to the nearest other key, forwards or
// backwards by the sign of step. That needs no rule for the days when clocks change.
func (p Period) untilKeyChanges(moment time.Time, step time.Duration) time.Duration {
	key := p.Key(moment)
	steps := sort.Search(int((p.length + longestShift).Milliseconds()), func(steps int) bool {
		return p.Key(moment.Add(time.Duration(steps)*step)) != key
	})
	return time.Duration(steps) * step.Abs()
}
