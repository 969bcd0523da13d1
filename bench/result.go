package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A target says what a comparison's ratio must reach, and what it should.
type target struct {
	Against string `json:"against"`
	// LowerIsBetter turns the floor and the goal into upper bounds.
	LowerIsBetter bool `json:"lower_is_better,omitzero"`
	// Floor is zero for a comparison that is only reported.
	Floor float64 `json:"floor,omitzero"`
	Goal  float64 `json:"goal,omitzero"`
	// P99Limit, if set, is part of the floor.
	P99Limit float64 `json:"p99_limit_ms,omitzero"`
	// floorOnThree, if set, takes the place of Floor on three members.
	floorOnThree float64
}

func (t target) on(members int) target {
	if members == 3 && t.floorOnThree > 0 {
		t.Floor = t.floorOnThree
	}
	return t
}

// A result is one comparison, and one line of --json.
type result struct {
	Workload string `json:"workload"`
	target
	// Ratio is leased's median divided by the other's.
	Ratio   float64 `json:"ratio"`
	Holds   bool    `json:"holds"`
	Members int     `json:"members"`
	Callers int     `json:"callers"`
	// Rounds is zero for a check, which runs once. Seconds is leased's time under load.
	Rounds  int     `json:"rounds,omitzero"`
	Seconds float64 `json:"seconds"`
	Unit    string  `json:"unit"`
	Leased  figure  `json:"leased"`
	Other   figure  `json:"other"`
}

// compare judges the rounds of a contest.
func compare(target target, unit string, leased, other []sample) result {
	judged := judge(target, unit, summarize(leased, target.LowerIsBetter), summarize(other, target.LowerIsBetter), leased...)
	judged.Rounds = len(leased)
	return judged
}

// judge compares two figures, of which leased's came from these samples.
func judge(target target, unit string, leased, other figure, samples ...sample) result {
	judged := result{target: target, Unit: unit, Leased: leased, Other: other, Ratio: leased.Median / other.Median}
	for _, sample := range samples {
		judged.Seconds += sample.elapsed.Seconds()
	}
	reached := judged.Ratio >= target.Floor
	if target.LowerIsBetter {
		reached = target.Floor == 0 || judged.Ratio <= target.Floor
	}
	judged.Holds = reached && (target.P99Limit == 0 || leased.P99 < target.P99Limit)
	return judged
}

func checkFloors(results []result) (missed error) {
	for _, result := range results {
		if !result.Holds {
			missed = errors.Join(missed, fmt.Errorf("%s against %s (members: %d) is %s, and its floor is %s",
				result.Workload, result.Against, result.Members, times(result.Ratio), result.floorText()))
		}
	}
	return missed
}

// readResults reads --json lines. A later one takes the place of an earlier one
// for the same comparison, so that a repeated workload can be appended to a run.
func readResults(path string) ([]result, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var results []result
	for decoder, count := json.NewDecoder(file), 1; decoder.More(); count++ {
		var next result
		if err := decoder.Decode(&next); err != nil {
			return nil, fmt.Errorf("%s: result %d: %w", path, count, err)
		}
		if next.Workload == "" || next.Against == "" {
			return nil, fmt.Errorf("%s: result %d is not a line of --json", path, count)
		}
		index := slices.IndexFunc(results, func(earlier result) bool {
			return earlier.Workload == next.Workload && earlier.Against == next.Against && earlier.Members == next.Members
		})
		if index < 0 {
			results = append(results, next)
		} else {
			results[index] = next
		}
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("%s holds no results", path)
	}
	return results, nil
}
