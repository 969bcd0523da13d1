//go:build unix && integration

package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestAFrozenLeaderBillsTwiceOnlyWithoutTheGateway(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), testbed.Build(t, "examples/billing")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
	rest := string(output)
	for _, step := range []string{
		"directly", "FREEZING", "host B: billed customer-2", "WAKING", "host A: billed customer-2",
		"customer-1 has 1, customer-2 has 2, customer-3 has 1",
		"through the gateway", "FREEZING", "host B: billed customer-2", "WAKING", `generation 1 of lease "fenced" has ended`,
		"customer-1 has 1, customer-2 has 1, customer-3 has 1",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, step); !found {
			t.Fatalf("no %q in its place", step)
		}
	}
}
