package simulation

import (
	"reflect"
	"testing"
)

func TestFixedSeedsKeepEveryGuarantee(t *testing.T) {
	t.Parallel()
	cases, faults := map[string]int{}, map[string]int{}
	for seed := uint64(1); seed <= 8; seed++ {
		result := Run(seed)
		verdicts, err := result.Judge(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		for _, verdict := range verdicts {
			cases[verdict.Checker] += verdict.Cases
			if len(verdict.Violations) > 0 {
				t.Errorf("%s: %s\nTo replay: go run ./internal/testing/simulation/simulate -seed %d", verdict.Checker, verdict.Violations[0], seed)
			}
		}
		for name, count := range result.Faults {
			faults[name] += count
		}
	}
	for checker, count := range cases {
		if count == 0 {
			t.Errorf("%s had nothing to judge", checker)
		}
	}
	for _, f := range append(instanceFaults(), election()) {
		if faults[f.name] == 0 {
			t.Errorf("no seed had the fault %q", f.name)
		}
	}
}

func TestASeedRepeatsItsHistoryExactly(t *testing.T) {
	t.Parallel()
	var previous Result
	for seed := range uint64(2) {
		result := Run(seed)
		if !reflect.DeepEqual(result, Run(seed)) {
			t.Errorf("seed %d gave two histories", seed)
		}
		if reflect.DeepEqual(result, previous) {
			t.Errorf("seed %d gave the history of the one before", seed)
		}
		previous = result
	}
}
