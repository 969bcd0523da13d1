package period_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/leasedhq/leased/internal/period"
)

func parse(t *testing.T, text, zone string) period.Period {
	t.Helper()
	location, err := time.LoadLocation(zone)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := period.Parse(text, location)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func at(t *testing.T, text string) time.Time {
	t.Helper()
	moment, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return moment
}

func TestKeySpelling(t *testing.T) {
	for _, test := range []struct{ unit, zone, moment, want string }{
		{"hour", "UTC", "2026-05-29T23:59:59Z", "2026-05-29T23Z"},
		{"hour", "Asia/Kolkata", "2026-05-29T10:29:59Z", "2026-05-29T15+05:30"},
		{"hour", "Asia/Kolkata", "2026-05-29T10:30:00Z", "2026-05-29T16+05:30"},
		{"hour", "America/New_York", "2026-11-01T05:30:00Z", "2026-11-01T01-04:00"},
		{"hour", "America/New_York", "2026-11-01T06:30:00Z", "2026-11-01T01-05:00"},
		{"day", "UTC", "2026-05-29T23:59:59Z", "2026-05-29"},
		{"day", "Europe/Berlin", "2026-05-29T22:00:00Z", "2026-05-30"},
		{"week", "UTC", "2027-01-03T23:59:59Z", "2026-W53"},
		{"week", "UTC", "2027-01-04T00:00:00Z", "2027-W01"},
		{"month", "America/Los_Angeles", "2027-01-01T07:59:59Z", "2026-12"},
		{"1h", "Asia/Kolkata", "2026-05-29T10:30:00Z", "2026-05-29T16+05:30"},
		{"60m", "UTC", "2026-05-29T23:59:59Z", "2026-05-29T23Z"},
		{"24h", "Europe/Berlin", "2026-05-29T22:00:00Z", "2026-05-30"},
		{"5m", "UTC", "2026-05-29T10:09:59Z", "2026-05-29T10:05:00Z"},
		{"20m", "Asia/Kathmandu", "2026-05-29T10:00:00Z", "2026-05-29T15:40:00+05:45"},
		{"30m", "America/New_York", "2026-11-01T05:45:00Z", "2026-11-01T01:30:00-04:00"},
		{"30m", "America/New_York", "2026-11-01T06:45:00Z", "2026-11-01T01:30:00-05:00"},
		{"6h", "Europe/Berlin", "2026-03-29T03:59:59Z", "2026-03-29T00:00:00"},
		{"250ms", "UTC", "2026-05-29T10:00:00.6Z", "2026-05-29T10:00:00.5Z"},
	} {
		if got := parse(t, test.unit, test.zone).Key(at(t, test.moment)); got != test.want {
			t.Errorf("%s in %s at %s: got %q, want %q", test.unit, test.zone, test.moment, got, test.want)
		}
	}
}

func TestCurrentTakesAnEarlyTimerForTheNextPeriod(t *testing.T) {
	for _, test := range []struct{ unit, zone, now, key, start, end string }{
		{"day", "UTC", "2026-05-29T23:59:57Z", "2026-05-30", "2026-05-30T00:00:00Z", "2026-05-31T00:00:00Z"},
		{"day", "UTC", "2026-05-29T23:59:02Z", "2026-05-29", "2026-05-29T00:00:00Z", "2026-05-30T00:00:00Z"},
		{"day", "Europe/Berlin", "2026-10-25T12:00:00Z", "2026-10-25", "2026-10-24T22:00:00Z", "2026-10-25T23:00:00Z"},
		{"month", "Europe/Berlin", "2026-09-30T22:00:00Z", "2026-10", "2026-09-30T22:00:00Z", "2026-10-31T23:00:00Z"},
		{"10s", "UTC", "2026-05-29T10:00:08.9Z", "2026-05-29T10:00:00Z", "2026-05-29T10:00:00Z", "2026-05-29T10:00:10Z"},
		{"10s", "UTC", "2026-05-29T10:00:09Z", "2026-05-29T10:00:10Z", "2026-05-29T10:00:10Z", "2026-05-29T10:00:20Z"},
	} {
		key, slot := parse(t, test.unit, test.zone).Current(at(t, test.now))
		start, end := slot.GetTime().AsTime(), slot.GetNextTime().AsTime()
		if key != test.key || !start.Equal(at(t, test.start)) || !end.Equal(at(t, test.end)) {
			t.Errorf("%+v: got %s from %v to %v", test, key, start, end)
		}
	}
}

// Havana and Santiago change their clocks at midnight.
func TestEveryPeriodOfAYearGetsOneUnbrokenKey(t *testing.T) {
	for _, zone := range []string{"America/New_York", "America/Havana", "America/Santiago"} {
		for unit, want := range map[string]int{"hour": 366 * 24, "6h": 366 * 4, "day": 366, "week": 53, "month": 12} {
			periods := parse(t, unit, zone)
			_, january := parse(t, "month", zone).Current(at(t, "2024-01-15T00:00:00Z"))
			first := january.GetTime().AsTime()
			seen := map[string]bool{}
			for moment := first; moment.Before(first.AddDate(1, 0, 0)); {
				key, slot := periods.Current(moment)
				if seen[key] || !slot.GetTime().AsTime().Equal(moment) {
					t.Fatalf("%s in %s: %s came back at %v, as %v", unit, zone, key, moment, slot)
				}
				seen[key] = true
				moment = slot.GetNextTime().AsTime()
			}
			if len(seen) != want {
				t.Errorf("%s in %s: %d keys, want %d", unit, zone, len(seen), want)
			}
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"daily": `unknown period "daily"`, "": `unknown period ""`, "7m": `"7m" does not divide a day`,
		"168h": "does not divide", "0": "does not divide", "-1h": "does not divide", "1us": "whole milliseconds",
	} {
		if _, err := period.Parse(text, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
