package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

type settings struct {
	workloads []workload
	members   []int
	// callers, if not zero, replaces each workload's own number.
	callers     int
	rounds      int
	round, hold time.Duration
	traceRatio  float64

	leased, baseline, mongod string
	json, check              bool
	report, from             string
}

func parseSettings(arguments []string, help io.Writer) (settings, error) {
	var s settings
	var names []string
	for _, workload := range workloads() {
		names = append(names, workload.name)
	}
	flags := flag.NewFlagSet("go run -C bench .", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	only := flags.String("only", "", "run only these `NAMES`, separated by commas: "+strings.Join(names, ", "))
	members := flags.String("members", "1,3", "`COUNTS` of MongoDB and etcd members: 1, 3 or both")
	flags.IntVar(&s.callers, "callers", 0, "`NUMBER` of concurrent callers, instead of each workload's own")
	flags.IntVar(&s.rounds, "rounds", 3, "`NUMBER` of measured rounds for each contestant; handoff and overhead take twice as many")
	flags.DurationVar(&s.round, "round", time.Second, "`LENGTH` of one round")
	flags.DurationVar(&s.hold, "hold", 30*time.Second, "`LENGTH` of scale; saturation takes at most 27s of it, and keep-many 30s")
	flags.Float64Var(&s.traceRatio, "trace-ratio", 1, "`SHARE` of calls that overhead traces")
	flags.StringVar(&s.leased, "leased", "", "`PATH` of a leased binary, instead of building this checkout's")
	flags.StringVar(&s.baseline, "baseline", "", "`PATH` of another leased binary, to compare with in place of the peers")
	flags.BoolVar(&s.json, "json", false, "print one JSON line for each comparison, instead of tables")
	flags.BoolVar(&s.check, "check", false, "exit 1 if a floor does not hold")
	flags.StringVar(&s.report, "report", "", "put the tables into this Markdown `PAGE`, such as ../docs/performance.md, and a chart beside it")
	flags.StringVar(&s.from, "from", "", "run nothing, and take the results from a `FILE` of --json lines; the last line for a comparison counts")
	if err := flags.Parse(arguments); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			flags.SetOutput(help)
			flags.Usage()
		}
		return s, err
	}

	if *only == "" {
		s.workloads = workloads()
	}
	for name := range strings.FieldsFuncSeq(*only, isSeparator) {
		index := slices.Index(names, name)
		if index < 0 {
			return s, fmt.Errorf("--only: no workload is called %q; there are %s", name, strings.Join(names, ", "))
		}
		s.workloads = append(s.workloads, workloads()[index])
	}
	for text := range strings.FieldsFuncSeq(*members, isSeparator) {
		count, _ := strconv.Atoi(text)
		if count != 1 && count != 3 {
			return s, fmt.Errorf("--members must be 1, 3 or 1,3, not %q", *members)
		}
		s.members = append(s.members, count)
	}
	switch {
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q; name a workload with --only", flags.Arg(0))
	case s.rounds < 1 || s.round <= 0 || s.hold <= 0 || s.callers < 0:
		return s, errors.New("--rounds, --round, --hold and --callers must be positive")
	case !(s.traceRatio > 0 && s.traceRatio <= 1):
		return s, errors.New("--trace-ratio must be above 0 and at most 1")
	case len(s.plan()) == 0:
		return s, errors.New("--only and --members leave nothing to run; some workloads run on 1 member only")
	}
	return s, nil
}

func isSeparator(character rune) bool { return character == ',' || character == ' ' }

func (s settings) plan() (turns []turn) {
	for _, workload := range s.workloads {
		for _, members := range s.members {
			if members == 1 || !workload.oneMemberOnly {
				turns = append(turns, turn{workload, members})
			}
		}
	}
	return turns
}
