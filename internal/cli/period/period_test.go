package period_test

import (
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/cli/period"
)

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
	} {
		moment, err := time.Parse(time.RFC3339, test.moment)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := period.Key(test.unit, test.zone, moment); err != nil || got != test.want {
			t.Errorf("%s in %s at %s: got %q, %v; want %q", test.unit, test.zone, test.moment, got, err, test.want)
		}
	}
}

// Havana and Santiago change their clocks at midnight.
func TestEveryPeriodOfAYearGetsOneUnbrokenKey(t *testing.T) {
	for _, zone := range []string{"America/New_York", "America/Havana", "America/Santiago"} {
		location, err := time.LoadLocation(zone)
		if err != nil {
			t.Fatal(err)
		}
		start := time.Date(2024, 1, 1, 0, 0, 0, 0, location)
		for unit, want := range map[string]int{"hour": 366 * 24, "day": 366, "week": 53, "month": 12} {
			seen, last := map[string]bool{}, ""
			for moment := start; moment.Year() == 2024; moment = moment.Add(time.Hour) {
				key, err := period.Key(unit, zone, moment)
				if err != nil {
					t.Fatal(err)
				}
				if key != last && seen[key] {
					t.Fatalf("%s in %s: %s came back at %v", unit, zone, key, moment)
				}
				seen[key], last = true, key
			}
			if len(seen) != want {
				t.Errorf("%s in %s: %d keys, want %d", unit, zone, len(seen), want)
			}
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for _, test := range []struct{ unit, zone, want string }{
		{"day", "Mars/Olympus", `unknown time zone "Mars/Olympus"`},
		{"day", "Europe", `unknown time zone "Europe"`},
		{"day", "Local", "could differ between hosts"},
		{"day", "", "could differ between hosts"},
		{"daily", "UTC", `unknown period "daily"`},
	} {
		if _, err := period.Key(test.unit, test.zone, time.Now()); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q in %q: got %v, want %q", test.unit, test.zone, err, test.want)
		}
	}
}
