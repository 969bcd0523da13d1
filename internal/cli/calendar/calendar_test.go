package calendar_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/cli/calendar"
)

func parse(t *testing.T, text, zoneName string) calendar.Schedule {
	t.Helper()
	zone, err := calendar.Zone(zoneName)
	if err != nil {
		t.Fatal(err)
	}
	schedule, err := calendar.Parse(text, zone)
	if err != nil {
		t.Fatal(err)
	}
	return schedule
}

func at(t *testing.T, text string) time.Time {
	t.Helper()
	moment, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return moment
}

// 29 May 2026 is a Friday.
func TestSlotsFollowEachOther(t *testing.T) {
	for _, test := range []struct{ text, zone, keys string }{
		{" 30\t4  * * *\r\n", "Asia/Kolkata", "2026-05-28T23:00:00Z 2026-05-29T23:00:00Z"},
		{"0 9 * * MON-FRI", "UTC", "2026-05-29T09:00:00Z 2026-06-01T09:00:00Z"},
		{"0 9 * * 7", "UTC", "2026-05-31T09:00:00Z 2026-06-07T09:00:00Z"},
		{"0 9 * * 6-7", "UTC", "2026-05-30T09:00:00Z 2026-05-31T09:00:00Z 2026-06-06T09:00:00Z"},
		{"0 9 * * Sat-Sun", "UTC", "2026-05-30T09:00:00Z 2026-05-31T09:00:00Z 2026-06-06T09:00:00Z"},
		{"0 9 * * 1-7/3", "UTC", "2026-05-28T09:00:00Z 2026-05-31T09:00:00Z 2026-06-01T09:00:00Z"},
		{"0 9 * * 2-7/2", "UTC", "2026-05-30T09:00:00Z 2026-06-02T09:00:00Z"},
		{"0 9 2 * fri", "UTC", "2026-05-29T09:00:00Z 2026-06-02T09:00:00Z 2026-06-05T09:00:00Z"},
		{"0 9 */2 * fri", "UTC", "2026-05-29T09:00:00Z 2026-06-05T09:00:00Z 2026-06-19T09:00:00Z"},
		{"00 09 01 jan,JUL ?", "UTC", "2026-07-01T09:00:00Z 2027-01-01T09:00:00Z"},
		{"0 0 29 2 */7", "UTC", "2032-02-29T00:00:00Z 2060-02-29T00:00:00Z"},
		{"@Weekly", "Europe/Berlin", "2026-05-30T22:00:00Z 2026-06-06T22:00:00Z"},
		{"@every 7d", "Europe/Berlin", "2026-05-28T00:00:00Z 2026-06-04T00:00:00Z"},
		{"@every\t7s", "UTC", "2026-05-28T00:00:00Z 2026-05-28T00:00:07Z"},
		{"@every 500ms", "UTC", "2026-05-28T00:00:00.5Z 2026-05-28T00:00:01Z"},
		// Berlin's clocks jump from 02:00 to 03:00 on 29 March, and back on 25 October.
		{"30 2 * * *", "Europe/Berlin", "2026-03-28T01:30:00Z 2026-03-29T01:00:00Z 2026-03-30T00:30:00Z"},
		{"30 2 * * *", "Europe/Berlin", "2026-10-24T00:30:00Z 2026-10-25T00:30:00Z 2026-10-26T01:30:00Z"},
		{"0,30 2,3 * * *", "Europe/Berlin", "2026-03-29T01:00:00Z 2026-03-29T01:30:00Z 2026-03-30T00:00:00Z"},
		{"30 * * * *", "Europe/Berlin", "2026-03-29T00:30:00Z 2026-03-29T01:30:00Z 2026-03-29T02:30:00Z"},
		{"*/30 * * * *", "Europe/Berlin", "2026-10-25T00:00:00Z 2026-10-25T00:30:00Z 2026-10-25T01:00:00Z 2026-10-25T01:30:00Z 2026-10-25T02:00:00Z"},
	} {
		schedule, keys := parse(t, test.text, test.zone), strings.Fields(test.keys)
		for index, key := range keys[:len(keys)-1] {
			start, next := at(t, key), at(t, keys[index+1])
			for _, now := range []time.Time{start, start.Add(next.Sub(start) / 2), next.Add(-time.Nanosecond)} {
				if slot := schedule.Latest(now); slot.Key() != key || !slot.Next.Equal(next) {
					t.Errorf("%q at %v: got %v, want %s and then %v", test.text, now, slot, key, next)
				}
			}
		}
	}
}

// Havana and Santiago change their clocks at midnight, and Lord Howe by half an hour.
func TestADailyJobRunsOnceOnEveryDay(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe"} {
		zone, _ := calendar.Zone(name)
		for _, text := range []string{"@daily", "45 1 * * *", "15 2 * * *", "30 23 * * *"} {
			schedule := parse(t, text, name)
			moment := schedule.Latest(time.Date(2027, 12, 31, 23, 59, 0, 0, zone)).Next
			for day := 1; day <= 366; day++ {
				if moment.In(zone).YearDay() != day {
					t.Fatalf("%q in %s: run %d is at %v", text, name, day, moment.In(zone))
				}
				moment = schedule.Latest(moment).Next
			}
		}
	}
}

func TestATimerMayFireEarly(t *testing.T) {
	for _, test := range []struct{ text, now, want string }{
		{"@daily", "2026-05-29T23:59:57Z", "2026-05-30T00:00:00Z"},
		{"@daily", "2026-05-29T23:58:59Z", "2026-05-29T00:00:00Z"},
		{"* * * * *", "2026-05-29T10:00:29Z", "2026-05-29T10:00:00Z"},
		{"* * * * *", "2026-05-29T10:00:31Z", "2026-05-29T10:01:00Z"},
		{"0,1 * * * *", "2026-05-29T10:00:01Z", "2026-05-29T10:00:00Z"},
		{"0,1 * * * *", "2026-05-29T09:59:15Z", "2026-05-29T09:01:00Z"},
	} {
		if got := parse(t, test.text, "UTC").Due(at(t, test.now)).Key(); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestABadScheduleNamesItsFault(t *testing.T) {
	for text, want := range map[string]string{
		"60 * * * *": `the minute is "60"`, "*/0 * * * *": "the minute", "*-5 * * * *": "the minute", "1,,2 * * * *": "the minute",
		"0 24 * * *": `the hour is "24"`, "0 22-2 * * *": "the hour", "0 0 0 * *": "the day of the month", "0 0 L * *": "the day of the month",
		"0 0 * 13 *": "the month", "0 0 * * 8": "the day of the week", "0 0 * * FRY": "the day of the week", "0 0 * * 5#2": "the day of the week",
		"0 0 30 2 *": "never has", "": "has 0", "0 0 * * * report.sh": "has 6", "TZ=UTC * * * *": "--tz", "@reboot": "use @hourly",
		"@every": "a number and a unit", "@every 5": "a number and a unit", "@every 0s": "from 100ms", "@every 999d": "to 366d",
	} {
		if _, err := calendar.Parse(text, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestABadZoneIsNamed(t *testing.T) {
	for name, want := range map[string]string{
		"Mars/Olympus": `unknown time zone "Mars/Olympus"`, "Europe": `unknown time zone "Europe"`,
		"Local": "could differ between hosts", "": "could differ between hosts",
	} {
		if _, err := calendar.Zone(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", name, err, want)
		}
	}
}

func FuzzEveryMomentHasOneSlot(f *testing.F) {
	for _, text := range []string{"*/5 * * * *", "30 2 * * 5-7/2", "0 0 29 feb sun", "* * 25-31 3,10 */7", "@daily", "@every 1h30m"} {
		f.Add(text, uint32(1792890000))
	}
	zone, _ := calendar.Zone("Europe/Berlin")
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		schedule, err := calendar.Parse(text, zone)
		if err != nil {
			return
		}
		now := time.Unix(int64(seconds), 0)
		slot := schedule.Latest(now)
		if slot.Time.After(now) || !slot.Next.After(now) {
			t.Fatalf("%v is not within %v", now, slot)
		}
		keys := []string{schedule.Latest(slot.Time).Key(), schedule.Latest(slot.Next.Add(-time.Millisecond)).Key()}
		if !slices.Equal(keys, []string{slot.Key(), slot.Key()}) || !schedule.Latest(slot.Next).Time.Equal(slot.Next) {
			t.Fatalf("the ends of %v have the keys %v", slot, keys)
		}
	})
}
