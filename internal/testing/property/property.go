// Package property runs property-based tests the same way each time.
package property

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Check checks a property under fixed seeds, or under the one that -rapid.seed gives.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	option := flag.Lookup("rapid.seed").Value
	given := option.String()
	seeds := []string{given}
	if given == "0" {
		// Rapid counts up from a seed for its further cases, so these lie far apart.
		seeds = []string{"20260529", "7000000001", "31000000007", "555000000013", "9100000000019"}
	}
	defer func() { _ = option.Set(given) }()
	for _, seed := range seeds {
		if err := option.Set(seed); err != nil {
			t.Fatal(err)
		}
		t.Run(seed, rapid.MakeCheck(property))
	}
}
