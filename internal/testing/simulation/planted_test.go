//go:build faults

package simulation

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/testing/overlay"
)

// No bug has a schedule of its own: the ordinary seeds must bring it out, and the named checker must see it.
func TestTheSimulationCatchesPlantedBugs(t *testing.T) {
	const core, service = "internal/core/", "internal/service/"
	bugs := []struct{ name, checker, file, old, new string }{
		{
			"a countdown that runs 2% short", "G6 monotonic", core + "instance/deadlines.go",
			"start.Add(countdown.Length)", "start.Add(countdown.Length*98/100)",
		},
		{
			"an answer from the mirror alone", "G1 exclusive", core + "instance/plan.go",
			"vouched := read || s.change.Writes()", "vouched := true",
		},
		{
			"an expiry 100 ms late", "G7 prompt", core + "instance/deadlines.go",
			"start.Add(countdown.Length)", "start.Add(countdown.Length+100*time.Millisecond)",
		},
		{
			"a tenure that leaves its bundle with its old countdown", "G6 monotonic", core + "lease/bundle.go",
			"\t\tc.restartCountdown()\n", "",
		},
		{
			"a bundle's answer that does not wait for the stream", "G1 exclusive", core + "instance/bundle_renewal.go",
			"bundle.awaiting[0].renewals <= renewals", "true",
		},
		{
			"an expiry that ignores the bundle", "G6 monotonic", core + "lease/tenure.go",
			" || c.keptByBundle()", "",
		},
		{
			"a bundle's renewal that does not swap", "G1 exclusive", core + "lease/bundle.go",
			"\tc.revise()\n", "",
		},
		{
			"a countdown from before the tenure left its bundle", "G6 monotonic", core + "instance/conclude.go",
			" && !change.LeavesBundle()", "",
		},
		{
			"a bundle that keeps a tenure that is left out", "G18 left out", core + "lease/bundle.go",
			"c.State.InBundle() == d.Bundle", "false",
		},
		{
			"a tenure named as ended because it cannot join", "G18 ended", core + "lease/bundle.go",
			"\tif fits &&", "\tif !fits {\n\t\treturn c.lost(j.Generation)\n\t}\n\tif fits &&",
		},
		{
			"a dead client's tenures that wait for another instance", "G7 prompt", core + "instance/conclude.go",
			"m.lapseMembersFrom(e.name, m.now)", "",
		},
		{
			"dead instances' waiters passed over one by one", "G7 prompt", core + "instance/deadlines.go",
			"if len(e.silent.seen) > 0 {", "if false {",
		},
		{
			"an expiry that ignores renewals", "G6 monotonic", core + "lease/tenure.go",
			"if l.Countdown != c.State.Countdown()", "if l.Countdown.Renewals = c.State.Renewals; l.Countdown != c.State.Countdown()",
		},
		{
			"an end that leaves the fence open", "G3 fenced", core + "lease/change.go",
			"return c.Before.FenceOpen && !c.State.Current(c.Before.Generation)", "return false",
		},
		{
			"no receipt for a write that applied", "G4 idempotent", service + "writer/writer.go",
			`if w.RequestID != "" || w.Refusal != nil {`, "if w.Refusal != nil {",
		},
		{
			"an unknown commit taken for a success", "G5 durable", service + "writer/writer.go",
			"\treturn done\n", "\tif store.Classify(done.Err) == store.Unknown {\n\t\tdone.Err = nil\n\t}\n\treturn done\n",
		},
		{
			"a renewal that takes any tenure for its own", "G16 pause", core + "lease/tenure.go",
			"func (r Renew) apply(c *Change) Outcome {\n", "func (r Renew) apply(c *Change) Outcome {\n\tr.Generation = c.State.Generation\n",
		},
		{
			"a grace of 15 s", "G7 prompt", core + "instance/contact.go",
			"holderGrace = 5 * time.Second", "holderGrace = 15 * time.Second",
		},
		{
			"a newcomer at the head of the queue", "G8 fair", core + "lease/acquire.go",
			"state.Queue = append(state.Queue, Waiter{", "state.Queue = slices.Insert(state.Queue, 0, Waiter{",
		},
		{
			"a handover that leaves the queue as it was", "G15 next", core + "lease/handover.go",
			".promote(place)", ".promote(0)",
		},
		{
			"a handover that swaps two places", "G15 order", core + "lease/handover.go",
			"copy(queue[1:], queue[:place])", "queue[place] = queue[0]",
		},
		{
			"a grace that counts from the request", "G15 grace", core + "instance/handover.go",
			"request.Notice + request.Grace", "request.Grace",
		},
		{
			"a holder that is never revoked for a handover", "G15 grace", core + "instance/deadlines.go",
			"consider(enforce, at)", "_ = at",
		},
		{
			"a gap that watchers are not told of", "G9 watch", service + "coordinator/stream.go",
			"\tc.hub.Reset(at)\n", "\tif !afterGap {\n\t\tc.hub.Reset(at)\n\t}\n",
		},
		{
			"orphans left alone", "G10 isolated", core + "instance/conclude.go",
			`m.effects.Unblock = append(m.effects.Unblock, "")`, "",
		},
		{
			"a write that does not complete its job", "G11 jobs", core + "instance/writes.go",
			"w.Job = &job", "_ = job",
		},
		{
			"a joint write that locks only its own fence", "G14 joint", service + "writer/writer.go",
			"writes = append(writes, w.Write)", "writes = append(writes, w.Write)\nwrites[len(writes)-1].Also = nil",
		},
		{
			"a purge that forgets the number of seats in use", "G13 at most N", "internal/store/seats.go",
			"return true, err", "return false, err",
		},
		{
			"a seat for whoever asks as it falls free", "G13 first come", core + "lease/acquire.go",
			"case a.inTurn(c, place) && a.Seats > 0:", "case c.State.Grantable() && a.Seats > 0:",
		},
		{
			"a free seat that wakes nobody", "G7 prompt", core + "instance/seats.go",
			"m.wake(owner, &owner.state)", "",
		},
	}
	if testing.Short() {
		bugs = bugs[:4]
	}
	for _, bug := range bugs {
		t.Run(bug.name, func(t *testing.T) {
			t.Parallel()
			program := overlay.Build(t, "internal/testing/simulation/simulate", []overlay.Patch{{File: bug.file, Old: bug.old, New: bug.new}}, nil)
			command := exec.CommandContext(t.Context(), program, "-operations", "1000000", "-checker", bug.checker)
			command.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
			output, err := command.CombinedOutput()
			finding, _, _ := strings.Cut(string(output), "\n")
			if err == nil || !strings.Contains(finding, bug.checker) {
				t.Fatalf("%s did not catch the bug: %s", bug.checker, output)
			}
			t.Log(finding)
		})
	}
}
