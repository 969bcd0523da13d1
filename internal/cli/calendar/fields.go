package calendar

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// anyDay is the library's mark on a day field that leaves the choice to the other one.
const anyDay = 1 << 63

var (
	// The library would read "*-5" as "*", and pass over the gap in "1,,2".
	fieldItem = regexp.MustCompile(`^(\*|\?|\w+(-\w+)?)(/\d+)?$`)
	dayName   = regexp.MustCompile(`\b[a-z]{3}\b`)
)

func parseCrontab(words []string, zone *time.Location) (crontab, error) {
	words, err := fiveFields(words)
	if err != nil {
		return crontab{}, err
	}
	spec := &cron.SpecSchedule{Second: 1, Location: time.UTC}
	for index, field := range []struct {
		name, values string
		parse        func(string) (uint64, error)
		into         *uint64
	}{
		{"minute", "0 to 59", parseMinutes, &spec.Minute},
		{"hour", "0 to 23", parseHours, &spec.Hour},
		{"day of the month", "1 to 31", parseDays, &spec.Dom},
		{"month", "1 to 12 or JAN to DEC", parseMonths, &spec.Month},
		{"day of the week", "0 to 7 or SUN to SAT", parseWeekdays, &spec.Dow},
	} {
		text := words[index]
		malformed := slices.ContainsFunc(strings.Split(text, ","), func(item string) bool { return !fieldItem.MatchString(item) })
		set, err := field.parse(text)
		if malformed || err != nil {
			return crontab{}, fmt.Errorf("the %s is %q: use * or %s, in lists (A,B), rising ranges (A-B) and steps (*/N, A-B/N)", field.name, text, field.values)
		}
		*field.into = set
	}
	// As in a crontab, a day must match both of its fields if one begins with a star, and otherwise either.
	if strings.HasPrefix(words[2], "*") || strings.HasPrefix(words[4], "*") || words[4] == "?" {
		spec.Dow |= anyDay
	}
	table := crontab{spec, zone}
	if table.match(time.Now()).IsZero() {
		return crontab{}, fmt.Errorf("the day of the month is %q, which month %q never has", words[2], words[3])
	}
	return table, nil
}

// fiveFields spells out a name such as @daily.
func fiveFields(words []string) ([]string, error) {
	text := strings.ToLower(strings.Join(words, " "))
	fields, named := map[string]string{
		"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
		"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
	}[text]
	switch {
	case named:
		return strings.Fields(fields), nil
	case strings.HasPrefix(text, "@"):
		return nil, errors.New("use @hourly, @daily, @weekly, @monthly, @yearly or @every DURATION, with nothing after it")
	case strings.Contains(text, "tz="):
		return nil, errors.New("give the zone with --tz")
	case len(words) != 5:
		return nil, fmt.Errorf("it needs 5 fields (minute, hour, day of the month, month, day of the week) in one pair of quotes, and has %d", len(words))
	default:
		return words, nil
	}
}

// parseField has the library read one field alone, so that an error is known to be that field's.
func parseField(field cron.ParseOption, text string) (cron.SpecSchedule, error) {
	parsed, err := cron.NewParser(field).Parse(text)
	if spec, ok := parsed.(*cron.SpecSchedule); ok {
		return *spec, nil
	}
	return cron.SpecSchedule{}, err
}

func parseMinutes(text string) (uint64, error) {
	spec, err := parseField(cron.Minute, text)
	return spec.Minute, err
}

func parseHours(text string) (uint64, error) {
	spec, err := parseField(cron.Hour, text)
	return spec.Hour, err
}

func parseDays(text string) (uint64, error) {
	spec, err := parseField(cron.Dom, text)
	return spec.Dom, err
}

func parseMonths(text string) (uint64, error) {
	spec, err := parseField(cron.Month, text)
	return spec.Month, err
}

// parseWeekdays reads the days as hours, because the library's week ends at 6 and a crontab's at 7.
func parseWeekdays(text string) (uint64, error) {
	text = strings.NewReplacer("*", "0-7", "?", "0-7", "sun-sun", "0", "-sun", "-7").Replace(strings.ToLower(text))
	days, err := parseHours(dayName.ReplaceAllStringFunc(text, func(name string) string {
		day := slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, name)
		if day < 0 {
			return name
		}
		return strconv.Itoa(day)
	}))
	if days >= 1<<8 {
		return 0, errors.New("a day is above 7")
	}
	return days | days>>7, err
}
