package calendar

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

var wholeDays = regexp.MustCompile(`^\d{1,5}d$`)

// Duration reads one of Go's durations that is not negative, or whole days such as 7d.
func Duration(text string) (time.Duration, error) {
	scale := 1
	if wholeDays.MatchString(text) {
		text = strings.TrimSuffix(text, "d") + "h"
		scale = 24
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return 0, errors.New("give a number and a unit, such as 500ms, 30s, 5m, 1h30m or 7d")
	}
	return value * time.Duration(scale), nil
}
