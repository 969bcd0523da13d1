//go:build faults

package faults

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

const (
	// ticker prints its generation and the time ten times a second, which shows when it ran.
	// It starts no process for that, so that many can run, and it ignores what it can.
	ticker = `trap '' TSTP; trap 'exit 0' USR1; exec 9<> <(:); while :; do echo "tick $LEASED_GENERATION $EPOCHREALTIME"; read -t 0.1 -u 9; done`
	// longestTick is the gap between ticks that is taken for a pause.
	longestTick = 500 * time.Millisecond
)

var tick = regexp.MustCompile(`tick (\d+) (\d+)[.,](\d{6})\n`)

// pauser is a real `leasectl run --pause-for` of the ticker.
type pauser struct {
	*testbed.Process
	run  *run
	name string
}

func (r *run) startPauser(leasectl, name string, through []*instance, flags ...string) *pauser {
	var addresses []string
	for _, i := range through {
		addresses = append(addresses, i.front.Address())
	}
	arguments := slices.Concat([]string{"--endpoints", strings.Join(addresses, ","), "run", name}, flags, []string{"--", "bash", "-c", ticker})
	return &pauser{testbed.StartProcess(r.t, exec.Command(leasectl, arguments...)), r, name}
}

// stints reads the ticks. They are in wall time, which no test steps for this process or the command.
func (p *pauser) stints() (stints []history.Stint) {
	for _, match := range tick.FindAllStringSubmatch(p.Output(), -1) {
		generation, _ := strconv.ParseInt(match[1], 10, 64)
		microseconds, _ := strconv.ParseInt(match[2]+match[3], 10, 64)
		at := time.UnixMicro(microseconds).Sub(p.run.start)
		last := len(stints) - 1
		same := last >= 0 && stints[last].Generation == generation
		if same && at-stints[last].To < longestTick {
			stints[last].To = at
		} else {
			stints = append(stints, history.Stint{Name: p.name, Generation: generation, From: at, To: at, Resumed: same})
		}
	}
	return stints
}

// awaitTick waits until the command has run after a moment.
func (p *pauser) awaitTick(after time.Duration) {
	p.run.t.Helper()
	p.run.await("the command of "+p.name+" to run", func() bool {
		if p.Exited() {
			p.run.t.Fatalf("%s exited with %d: %s", p.name, p.Wait(), tick.ReplaceAllString(p.Output(), ""))
		}
		stints := p.stints()
		return len(stints) > 0 && stints[len(stints)-1].To > after
	})
}

// finish sends leasectl a signal, adds the stints to the history, and returns the exit status.
func (p *pauser) finish(signal syscall.Signal) int {
	p.Signal(signal)
	status := p.Wait()
	stints := p.stints()
	p.run.record(func(h *history.History) { h.Stints = append(h.Stints, stints...) })
	return status
}

// startRivalPausers has one host on each instance alone, so that a fault of that instance
// pauses its command and lets a rival in, while a fault of MongoDB lets it resume.
func (r *run) startRivalPausers() (stop func()) {
	leasectl := testbed.Build(r.t, "cmd/leasectl")
	var pausers []*pauser
	for index := range 2 * len(r.instances) {
		own := index % len(r.instances)
		pausers = append(pausers, r.startPauser(leasectl, fmt.Sprint("pausing-", index/len(r.instances)), r.instances[own:own+1],
			"--ttl", "3s", "--grace", "1500ms", "--pause-for", "10s", "--max-runtime", "15s", "--restart"))
	}
	return func() {
		resumed := 0
		for _, p := range pausers {
			if p.Exited() {
				r.t.Errorf("a run with --restart gave up: %s", tick.ReplaceAllString(p.Output(), ""))
			}
			p.finish(syscall.SIGTERM)
			resumed += strings.Count(p.Output(), "resumed the command")
		}
		r.t.Logf("paused commands were resumed %d times", resumed)
	}
}

// runBriefly gives G16 a case.
func (r *run) runBriefly(name string) {
	p := r.startPauser(testbed.Build(r.t, "cmd/leasectl"), name, r.instances, "--pause-for", "1m")
	p.awaitTick(0)
	p.finish(syscall.SIGTERM)
}
