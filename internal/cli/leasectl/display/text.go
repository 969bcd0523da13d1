package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// escape spells out control characters, line breaks and direction overrides.
func escape(text string) string {
	return replaceInvisible(text, func(character rune) string {
		return strings.Trim(strconv.QuoteRuneToASCII(character), "'")
	})
}

// escapeJSON does the same within JSON, whose encoders escape only ASCII's controls.
func escapeJSON(text string) string {
	return replaceInvisible(text, func(character rune) string {
		if high, low := utf16.EncodeRune(character); high != unicode.ReplacementChar {
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, character)
	})
}

func replaceInvisible(text string, spell func(rune) string) string {
	var safe strings.Builder
	for _, character := range text {
		if unicode.IsGraphic(character) {
			safe.WriteRune(character)
		} else {
			safe.WriteString(spell(character))
		}
	}
	return safe.String()
}

// shorten keeps one long value from pushing a table off the screen.
func shorten(text string) string {
	const width = 40
	if characters := []rune(text); len(characters) > width {
		return string(characters[:width-3]) + "..."
	}
	return text
}

// number leaves out a zero, which here always means none.
func number[Integer int | int64](value Integer) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprint(value)
}

// span rounds a duration to what a person would say. Clocks that disagree can make it negative.
func span(duration time.Duration) string {
	switch {
	case duration < time.Second:
		return max(duration, 0).Round(time.Millisecond).String()
	case duration < time.Minute:
		return duration.Round(100 * time.Millisecond).String()
	default:
		return duration.Round(time.Second).String()
	}
}

func (p Printer) clock(moment *timestamppb.Timestamp) string {
	return moment.AsTime().In(p.Now().Location()).Format(time.RFC3339)
}

func (p Printer) age(moment *timestamppb.Timestamp) string {
	return span(p.Now().Sub(moment.AsTime()))
}

func word(name fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(name.String(), prefix))
}

// ending says why a tenure ended, and who ended it if that was not its holder.
func ending(tenure *leasedv1.PastTenure) string {
	text := word(tenure.GetEndReason(), "END_REASON_")
	if tenure.GetEndReason() == leasedv1.EndReason_END_REASON_REVOKED && tenure.GetEndedBy() != "" {
		text += " by " + tenure.GetEndedBy()
	}
	if tenure.GetOverran() {
		text += " at its at-most"
	}
	if request := tenure.GetLease().GetHandover(); request != nil && tenure.GetRevokeReason() == "" {
		text += ", after a handover to " + request.GetTo()
	}
	return withReason(text, tenure.GetRevokeReason())
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}
