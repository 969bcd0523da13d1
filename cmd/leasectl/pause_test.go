//go:build unix

package main

import (
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

// idler says which signals it gets to act on, and ends on USR1.
const idler = `trap 'echo got TERM' TERM; trap 'echo got CONT' CONT; trap 'exit 0' USR1; echo ready; while :; do sleep 0.05; done`

// TestOutages gives each test an instance of its own to take away.
func TestOutages(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	for name, test := range map[string]func(bed, *testbed.Instance){
		"a paused job with two leases outlasts a restart and completes": pausedThroughRestart,
		"a paused command whose lease has moved is killed":              pausedAndSucceeded,
		"a paused command is killed when its time is up":                pausedTooLong,
		"a paused seat is resumed":                                      pausedSeat,
		"a stopped holder releases after a restart":                     releasedAfterRestart,
		"a job that ended in an outage completes after a restart":       completedAfterRestart,
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				instance := testbed.StartLeased(t, testbed.Mongo(t), "--database", testbed.Database(t), "--allow-write", "*=*.*")
				test(bed{t, instance.Address, "demo"}, instance)
			})
		})
	}
	running.Wait()
}

func pausedThroughRestart(b bed, instance *testbed.Instance) {
	run := b.start("run", "--ttl", "3s", "--pause-for", "5m", "--job-key", "tonight", "--also", "ledger", "--", "sh", "-c", idler)
	b.prints(run, "ready")
	instance.Kill()
	b.prints(run, "paused the command")
	instance.Restart()
	b.prints(run, "got CONT")
	run.Signal(syscall.SIGUSR1)
	b.ends(run, 0, `resumed the command`)
	b.ends(b.start("history"), 0, `tonight \(completed\)`)
}

func pausedSeat(b bed, instance *testbed.Instance) {
	run := b.start("run", "--ttl", "3s", "--pause-for", "5m", "--seats", "2", "--", "sh", "-c", idler)
	b.prints(run, "ready")
	instance.Kill()
	b.prints(run, "paused the command")
	instance.Restart()
	b.prints(run, "got CONT")
	run.Signal(syscall.SIGUSR1)
	b.ends(run, 0, `resumed the command: demo#seat-1`)
}

func pausedAndSucceeded(b bed, _ *testbed.Instance) {
	proxy := testbed.StartProxy(b.T, b.address)
	run := b.start("run", "--endpoints", proxy.Address(), "--ttl", "3s", "--pause-for", "5m", "--", "sh", "-c", idler)
	b.prints(run, "ready")
	proxy.Cut()
	b.ends(b.start("run", "--", "true"), 0, ``)
	proxy.Heal()
	b.ends(run, 124, `paused command was killed.*LEASE_LOST`)
	output := run.Output()
	if strings.Contains(output[strings.LastIndex(output, "paused the command"):], "got ") {
		b.Errorf("the command ran after its tenure: %s", output)
	}
}

func pausedTooLong(b bed, instance *testbed.Instance) {
	run := b.start("run", "--ttl", "3s", "--pause-for", "1ms", "--", "sh", "-c", idler)
	b.prints(run, "ready")
	instance.Kill()
	// A signal spares the wait for the release.
	b.prints(run, "could not release demo yet")
	run.Signal(syscall.SIGTERM)
	b.ends(run, 124, `no renewal succeeded within --pause-for 1ms`)
}

// Without the release, the new instance would wait out the TTL and record an expiry.
func releasedAfterRestart(b bed, instance *testbed.Instance) {
	run := b.start("run", "--ttl", "3s", "--", "sh", "-c", "echo generation=$LEASED_GENERATION; exec sleep 100")
	generation, _ := strconv.Atoi(b.prints(run, `generation=(\d+)\n`))
	standby := b.queue("standby", "--", "echo", "leading")
	instance.Kill()
	b.prints(run, "could not release demo yet")
	instance.Restart()
	b.ends(standby, 0, `leading`)
	b.ends(run, 124, `lease is lost`)
	b.ends(b.start("history"), 0, `(?m)^`+strconv.Itoa(generation)+` .* released$`)
}

func completedAfterRestart(b bed, instance *testbed.Instance) {
	run := b.start("run", "--ttl", "6s", "--grace", "100ms", "--timeout", "1s", "--job-key", "tonight", "--", "sh", "-c", idler)
	b.prints(run, "ready")
	instance.Kill()
	run.Signal(syscall.SIGUSR1)
	b.prints(run, "could not complete job tonight yet")
	instance.Restart()
	b.ends(run, 125, `its job may run again`)
	b.ends(b.start("history"), 0, `tonight \(completed\)`)
}
