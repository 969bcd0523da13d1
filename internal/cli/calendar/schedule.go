package calendar

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// A slot needs time for a grant and the start of a process.
	shortestInterval = 100 * time.Millisecond
	longestInterval  = 366 * 24 * time.Hour

	// longestLead is how far ahead of its own clock the service grants a slot.
	longestLead = time.Minute
)

// Schedule is an endless series of slots.
type Schedule struct {
	text  string
	times interface {
		// after is the first time that is later than moment.
		after(moment time.Time) time.Time
	}
}

// Slot is one time of a schedule, and the one that follows it.
type Slot struct{ Time, Next time.Time }

// Key is the slot's job key. The service stores it, so its spelling must never change.
func (s Slot) Key() string { return s.Time.UTC().Format(time.RFC3339Nano) }

// Interval is the time from this slot to the next.
func (s Slot) Interval() time.Duration { return s.Next.Sub(s.Time) }

// Parse reads five crontab fields, a name such as @daily, or @every and a duration.
func Parse(text string, zone *time.Location) (Schedule, error) {
	words := strings.Fields(text)
	schedule := Schedule{text: strings.Join(words, " ")}
	var err error
	if len(words) > 0 && strings.EqualFold(words[0], "@every") {
		schedule.times, err = parseInterval(strings.Join(words[1:], ""))
	} else {
		schedule.times, err = parseCrontab(words, zone)
		schedule.text += " " + zone.String()
	}
	if err != nil {
		return Schedule{}, fmt.Errorf("bad schedule %q: %w", text, err)
	}
	return schedule, nil
}

// String gives the schedule with its zone, for people.
func (s Schedule) String() string { return s.text }

// Latest is the last slot whose time has come.
func (s Schedule) Latest(now time.Time) Slot {
	// A schedule only looks ahead, so this steps back until it has passed a slot, and then bisects.
	step := time.Millisecond
	for s.times.after(now.Add(-step)).After(now) {
		step *= 2
	}
	before := now.Add(-step)
	for step /= 2; step >= time.Millisecond; step /= 2 {
		if !s.times.after(before.Add(step)).After(now) {
			before = before.Add(step)
		}
	}
	return Slot{s.times.after(before), s.times.after(now)}
}

// Due is the slot that a timer which fires at now is for: the latest, or one that is
// less than a minute away and less than half the way to either of its neighbours.
func (s Schedule) Due(now time.Time) Slot {
	latest := s.Latest(now)
	coming := Slot{latest.Next, s.times.after(latest.Next)}
	if coming.Time.Sub(now) < min(longestLead, latest.Interval()/2, coming.Interval()/2) {
		return coming
	}
	return latest
}

// interval has a slot at each of its multiples since the Unix epoch.
type interval time.Duration

func parseInterval(text string) (interval, error) {
	length, err := Duration(text)
	if err != nil {
		return 0, fmt.Errorf("after @every, %w", err)
	}
	if length < shortestInterval || length > longestInterval || length%time.Millisecond != 0 {
		return 0, errors.New("@every takes whole milliseconds from 100ms to 366d")
	}
	return interval(length), nil
}

func (i interval) after(moment time.Time) time.Time {
	length := time.Duration(i).Milliseconds()
	elapsed := (moment.UnixMilli()%length + length) % length
	return time.UnixMilli(moment.UnixMilli() - elapsed + length)
}
