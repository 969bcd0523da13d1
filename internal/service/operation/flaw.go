package operation

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/leasedhq/leased/internal/wire"
)

// Errors travel in gRPC trailers, which many clients cap at 8 KiB, so they quote
// only this much of a caller's text.
const maxQuotedBytes = 120

// A flaw is a rule that an operation breaks. It gathers its place while the
// parser unwinds, so that sound input pays nothing for good messages.
type flaw struct {
	reason wire.Reason
	// rule reads on from the field's name: "is required".
	rule string
	// field is the place in the request, and path the place in that document.
	field, path string
}

func invalid(rule string, arguments ...any) *flaw {
	return &flaw{reason: wire.FieldInvalid, rule: fmt.Sprintf(rule, arguments...)}
}

func javaScript(what string) *flaw {
	return &flaw{reason: wire.WriteRejected, rule: "must not hold server-side JavaScript, but has " + what}
}

// in places the flaw inside a field of the request. No flaw stays no flaw.
func (f *flaw) in(field string) *flaw {
	if f != nil {
		f.field = join(field, f.field)
	}
	return f
}

// under places the flaw below a key of the document.
func (f *flaw) under(key []byte) *flaw {
	f.path = shorten(join(shorten(string(key)), f.path))
	return f
}

func (f *flaw) asError() *wire.Error {
	rule := f.rule
	if f.path != "" {
		rule += " (at " + quote(f.path) + ")"
	}
	return wire.BrokenRule(f.reason, f.field, rule)
}

func join(outer, inner string) string {
	if inner == "" {
		return outer
	}
	return outer + "." + inner
}

func quote[Text string | []byte](text Text) string { return strconv.Quote(shorten(string(text))) }

func shorten(text string) string {
	if len(text) <= maxQuotedBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxQuotedBytes], "") + "..."
}
