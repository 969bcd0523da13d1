package access

import (
	"errors"
	"fmt"
	"strings"

	"github.com/leasedhq/leased/internal/wire"
)

// pattern is an exact name, or a byte prefix that was followed by "*".
type pattern struct {
	text     string
	isPrefix bool
}

func parsePattern(source string) (pattern, error) {
	if source == "" {
		return pattern{}, errors.New(`is empty; give a name, or a prefix followed by "*"`)
	}
	text, isPrefix := strings.CutSuffix(source, "*")
	if strings.Contains(text, "*") {
		return pattern{}, fmt.Errorf(`%q may have "*" only once, at its end`, source)
	}
	if strings.TrimSpace(source) != source {
		return pattern{}, fmt.Errorf("%q begins or ends with a space", source)
	}
	if broken := wire.FromError(wire.CheckLabel("pattern", text)); broken != nil {
		return pattern{}, errors.New(broken.Details["rule"])
	}
	return pattern{text: text, isPrefix: isPrefix}, nil
}

// matchesLease is matches for a lease's name, which also covers its seats.
func (p pattern) matchesLease(name string) bool {
	owner, _ := wire.SplitSeat(name)
	return p.matches(name) || p.matches(owner)
}

func (p pattern) matches(name string) bool {
	return name == p.text || p.isPrefix && strings.HasPrefix(name, p.text)
}

// overlaps reports whether p matches any name that starts with prefix.
func (p pattern) overlaps(prefix string) bool {
	return strings.HasPrefix(p.text, prefix) || p.matches(prefix)
}
