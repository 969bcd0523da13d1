package statuspage

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// blankBraille counts as a symbol, and draws nothing.
const blankBraille = '\u2800'

// visible spells out what a reader could not see in a user's text, or what would reorder
// the text around it. Spaces at either end become ␣, and the rest an escape such as \u202e.
func visible(text string) string {
	var shown strings.Builder
	start := len(text) - len(strings.TrimLeft(text, " "))
	end := len(strings.TrimRight(text, " "))
	for index, character := range text {
		switch {
		case character == ' ' && (index < start || index >= end):
			shown.WriteRune('␣')
		case invisible(character):
			shown.WriteString(strings.Trim(strconv.QuoteRuneToASCII(character), "'"))
		default:
			shown.WriteRune(character)
		}
	}
	return shown.String()
}

func invisible(character rune) bool {
	return !unicode.IsPrint(character) || character == blankBraille ||
		unicode.In(character, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// word is an enum's member in plain words, such as "timed out".
func word(member fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(member.String(), prefix)), "_", " ")
}

// span writes a length of time in at most two units.
func span(length time.Duration) string {
	switch length = max(length, 0); {
	case length < time.Second:
		return fmt.Sprintf("%d ms", length.Milliseconds())
	case length < 10*time.Second:
		return fmt.Sprintf("%.2g s", length.Seconds())
	case length < time.Minute:
		return fmt.Sprintf("%d s", length/time.Second)
	case length < time.Hour:
		return twoUnits(length, time.Minute, "min", time.Second, "s")
	case length < day:
		return twoUnits(length, time.Hour, "h", time.Minute, "min")
	default:
		return twoUnits(length, day, "d", time.Hour, "h")
	}
}

func twoUnits(length, large time.Duration, largeName string, small time.Duration, smallName string) string {
	text := fmt.Sprintf("%d %s", length/large, largeName)
	if rest := length % large / small; rest > 0 {
		text += fmt.Sprintf(" %d %s", rest, smallName)
	}
	return text
}

func clock(at time.Time) string { return at.UTC().Format(time.DateTime) }
