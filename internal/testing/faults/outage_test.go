//go:build faults

package faults

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// MongoDB has its default settings. Half of the commands have the default TTL, and the
// rest one that every election outlasts, so that they are sure to be paused.
func TestSlowPausedCommandsOutlastFailoversAndRestarts(t *testing.T) {
	r := record(startCluster(startReplicaSet(t, localmongo.Options{Members: 3})))
	leasectl := testbed.Build(t, "cmd/leasectl")
	var pausers []*pauser
	for index := range 20 {
		ttl := []time.Duration{wire.DefaultTTL, 10 * time.Second}[index%2]
		p := r.startPauser(leasectl, fmt.Sprint("live/", index), r.instances, "--ttl", ttl.String(), "--pause-for", "5m")
		p.awaitTick(0)
		pausers = append(pausers, p)
	}
	// A command that runs a whole TTL after a fault's end has been renewed since.
	outlast := func(what string, fault func()) {
		r.disturb(what, history.Everything, fault)
		over := r.now()
		pause(t.Context(), wire.DefaultTTL)
		pauses := 0
		for _, p := range pausers {
			p.awaitTick(over + wire.DefaultTTL)
			pauses += strings.Count(p.Output(), "resumed the command")
		}
		t.Logf("%s: all %d commands run, after %d pauses so far", what, len(pausers), pauses)
		if pauses == 0 {
			t.Error("no command was paused, so the run proves nothing")
		}
	}

	dead := r.expect(history.Done, r.acquire("dead", wire.DefaultTTL, 0))
	for _, fault := range mongoFaults()[:2] {
		outlast(fault.name, func() {
			mend := fault.inject(r.database)
			r.expect(history.Done, r.acquire(r.requestID(), time.Hour, 0))
			mend()
			r.awaitMembers()
		})
	}
	outlast("restart the instances in turn", func() {
		for _, i := range r.instances {
			i.Signal(syscall.SIGTERM)
			i.Wait()
			i.start()
		}
	})
	for _, p := range pausers {
		if status := p.finish(syscall.SIGUSR1); status != 0 {
			t.Errorf("%s exited with %d", p.name, status)
		}
	}
	if tenures := r.tenures(dead.Name); len(tenures) != 1 || tenures[0].Reason != history.Expired {
		t.Errorf("the dead holder's history is %v", tenures)
	}
	r.verify()
}

func TestAPausedCommandOutlastsAnOutageLongerThanItsTTL(t *testing.T) {
	t.Parallel()
	r := record(startClusterOf(oneMember(t), testbed.Build(t, "cmd/leased")))
	p := r.startPauser(testbed.Build(t, "cmd/leasectl"), "job", r.instances, "--ttl", "5s", "--pause-for", "5m")
	p.awaitTick(0)
	// This stands for the command's own driver, which connects before the pause.
	d, err := r.openDriver(history.Call{Name: p.name, Generation: p.stints()[0].Generation}, r.instances...)
	must(t, err)
	defer d.close()
	data := d.data.Collection("outage")
	_, err = data.InsertOne(t.Context(), map[string]int{"_id": 1})
	must(t, err)

	r.disturb("freeze MongoDB", history.Everything, func() {
		thaw := r.freeze(r.members...)
		pause(t.Context(), 6*time.Second)
		thaw()
	})
	p.awaitTick(r.now())
	_, err = data.InsertOne(t.Context(), map[string]int{"_id": 2})
	must(t, err)
	if status := p.finish(syscall.SIGUSR1); status != 0 || !strings.Contains(p.Output(), "resumed the command") {
		t.Errorf("exit status %d: %s", status, tick.ReplaceAllString(p.Output(), ""))
	}
	r.verify()
}

func TestTheCheckerCatchesAPauseThatTheCommandCanIgnore(t *testing.T) {
	t.Parallel()
	const file = "internal/cli/supervise/pause.go"
	planted := overlay.Build(t, "cmd/leasectl", []overlay.Patch{
		{File: file, Old: "syscall.SIGSTOP)\n\t// A stopped", New: "syscall.SIGTSTP)\n\t// A stopped"},
		{File: file, Old: "syscall.SIGSTOP)\n\treturn", New: "syscall.SIGTSTP)\n\treturn"},
	}, nil)
	builds := map[string]string{"planted": planted, "absent": testbed.Build(t, "cmd/leasectl")}
	program := testbed.Build(t, "cmd/leased")
	r := record(startClusterOf(oneMember(t), program, program))

	var pausers []*pauser
	for name, leasectl := range builds {
		first := r.startPauser(leasectl, name, r.instances[:1], "--ttl", "4s", "--grace", "2s", "--pause-for", "5m")
		first.awaitTick(0)
		pausers = append(pausers, first)
	}
	r.disturb("cut an instance from its callers", 0, func() {
		r.instances[0].front.Cut()
		for name, leasectl := range builds {
			successor := r.startPauser(leasectl, name, r.instances[1:], "--pause-for", "5m")
			successor.awaitTick(0)
			successor.awaitTick(r.now() + longestTick)
			pausers = append(pausers, successor)
		}
		r.instances[0].front.Heal()
		r.instances[0].awaitReady()
	})
	for _, p := range pausers {
		p.finish(syscall.SIGTERM)
	}
	found := strings.Join(history.JudgePauses(r.finish()).Violations, "\n")
	if !strings.Contains(found, "planted: ") || strings.Contains(found, "absent: ") {
		t.Errorf("G16 must fault the planted build alone, but found %q", found)
	}
	t.Log(found)
}
