package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// writeTables writes Markdown that also lines up in a terminal: first the ratios,
// then what each side took.
func writeTables(output io.Writer, results []result) error {
	ratios := [][]string{{"Workload", "Members", "Against", "Unit", "leased", "Other", "Ratio", "Floor", "Goal", "Holds"}}
	costs := [][]string{{"Workload", "Members", "Contestant", "p50 ms", "p99 ms", "CPU cores", "Peak memory MB"}}
	for _, result := range results {
		members := strconv.Itoa(result.Members)
		ratios = append(ratios, []string{
			result.Workload, members, result.Against, result.Unit, result.Leased.spread(), result.Other.spread(),
			"**" + times(result.Ratio) + "**", result.floorText(), result.bound(result.Goal), result.verdict(),
		})
		sides := [][]string{result.Leased.costs(result.Workload, members, "leased")}
		if result.Rounds > 0 {
			sides = append(sides, result.Other.costs(result.Workload, members, result.Against))
		}
		for _, row := range sides {
			if !slices.ContainsFunc(costs, func(earlier []string) bool { return slices.Equal(earlier, row) }) {
				costs = append(costs, row)
			}
		}
	}
	_, err := io.WriteString(output, table(ratios)+"\n"+table(costs))
	return err
}

func table(rows [][]string) string {
	var text strings.Builder
	aligned := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	_ = aligned.Flush() // A strings.Builder cannot fail.
	return text.String()
}

func (f figure) spread() string {
	if f.Min == f.Max {
		return f.middle()
	}
	return fmt.Sprintf("%s (%s to %s)", f.middle(), number(f.Min), number(f.Max))
}

func (f figure) middle() string {
	// A count of leases must not be rounded: 9,999 of 10,000 is a failure.
	if f.Min == f.Max && f.Median == math.Trunc(f.Median) {
		return grouped(f.Median)
	}
	return number(f.Median)
}

func (f figure) costs(labels ...string) []string {
	p50, p99 := "", ""
	if f.P99 > 0 {
		p50, p99 = number(f.P50), number(f.P99)
	}
	return append(labels, p50, p99, byProgram(f.Cores, "%s %.2f"), byProgram(f.Memory, "%s %.0f"))
}

func byProgram(values map[string]float64, format string) string {
	var parts []string
	for _, program := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, fmt.Sprintf(format, program, values[program]))
	}
	return strings.Join(parts, ", ")
}

func (t target) floorText() string {
	switch {
	case t.Floor == 0:
		return "none"
	case t.P99Limit > 0:
		return fmt.Sprintf("%s, p99 under %s ms", t.bound(t.Floor), number(t.P99Limit))
	default:
		return t.bound(t.Floor)
	}
}

func (t target) bound(ratio float64) string {
	switch {
	case ratio == 0:
		return ""
	case t.LowerIsBetter:
		return "at most " + times(ratio)
	default:
		return times(ratio)
	}
}

func (r result) verdict() string {
	switch {
	case !r.Holds:
		return "**no**"
	case r.Floor == 0:
		return ""
	default:
		return "yes"
	}
}

func times(ratio float64) string { return number(ratio) + "x" }

// number keeps three significant digits, which is more than runs agree on.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	return grouped(rounded)
}

func grouped(value float64) string {
	whole, fraction, _ := strings.Cut(strconv.FormatFloat(value, 'f', -1, 64), ".")
	for comma := len(whole) - 3; comma > 0; comma -= 3 {
		whole = whole[:comma] + "," + whole[comma:]
	}
	return strings.TrimSuffix(whole+"."+fraction, ".")
}
