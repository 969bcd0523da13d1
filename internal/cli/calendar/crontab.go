package calendar

import (
	"slices"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	everyHour = 1<<24 - 1

	// The library looks five years ahead, and 29 February can take 40 to fall on a given weekday.
	libraryYears = 5
	rarestYears  = 40
)

// crontab has a slot whenever the zone's wall clock matches five fields.
//
// Given a zone, the library skips a daily job's 02:30 when clocks go forward and runs it
// twice when they go back. So it only matches wall-clock readings, written as times in
// UTC, and instants says when each happens.
type crontab struct {
	spec *cron.SpecSchedule
	zone *time.Location
}

func (c crontab) after(moment time.Time) time.Time {
	// Around a change of the clocks, readings and instants are not in the same order.
	reading := c.match(c.wallClock(moment).Add(-c.shift(moment)))
	var first time.Time
	for first.IsZero() || reading.Before(c.wallClock(first).Add(c.shift(first))) {
		for _, instant := range c.instants(reading) {
			if instant.After(moment) && (first.IsZero() || instant.Before(first)) {
				first = instant
			}
		}
		reading = c.match(reading)
	}
	return first
}

// match is the first matching reading after the given one, or zero if the fields never match.
func (c crontab) match(reading time.Time) time.Time {
	for years := 0; years <= rarestYears; years += libraryYears {
		if next := c.spec.Next(reading.UTC().AddDate(years, 0, 0)); !next.IsZero() {
			return next
		}
	}
	return time.Time{}
}

// instants says when the job runs for a reading. A job of every hour keeps its pace, so
// it runs as often as the clock shows the reading. Any other runs once: the first time
// or, if the clock jumps over the reading, at the jump.
func (c crontab) instants(reading time.Time) []time.Time {
	before, after := c.offsets(reading)
	shown := slices.DeleteFunc([]time.Time{reading.Add(-before), reading.Add(-after)}, func(instant time.Time) bool {
		return !c.wallClock(instant).Equal(reading)
	})
	switch {
	case c.spec.Hour&everyHour == everyHour:
		return shown
	case len(shown) > 0:
		return shown[:1]
	default:
		jump, _ := reading.Add(-before).In(c.zone).ZoneBounds()
		return []time.Time{jump}
	}
}

func (c crontab) wallClock(moment time.Time) time.Time { return moment.UTC().Add(c.offset(moment)) }

func (c crontab) offset(moment time.Time) time.Duration {
	_, seconds := moment.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// offsets gives the zone's offsets a day before and a day after moment.
func (c crontab) offsets(moment time.Time) (before, after time.Duration) {
	return c.offset(moment.Add(-24 * time.Hour)), c.offset(moment.Add(24 * time.Hour))
}

// shift is how far the clocks change within a day of moment.
func (c crontab) shift(moment time.Time) time.Duration {
	before, after := c.offsets(moment)
	return (after - before).Abs()
}
