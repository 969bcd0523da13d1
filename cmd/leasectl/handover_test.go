//go:build unix

package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

// stubborn is a shell whose grandchild ignores every signal that it can.
const stubborn = `sh -c 'trap "" TERM HUP INT; echo grandchild=$$; exec sleep 100' & wait`

// lapsingTTL is for tests that wait for a tenure to end. It outlasts the stalls of a busy machine.
const lapsingTTL = "6s"

// bed is a service and a lease of one test's own.
type bed struct {
	*testing.T
	address, name string
}

// TestProcesses shares a service among the tests that signal leasectl or cut it off.
func TestProcesses(t *testing.T) {
	t.Parallel()
	address := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t))).Endpoints()[0]
	tests := map[string]func(bed){
		"a holder that is cut off is gone before its successor starts":  cutOffHolder,
		"a holder that is stopped is gone before its successor starts":  stoppedHolder,
		"a holder that is revoked is gone before its successor starts":  revokedHolder,
		"a tenure that is picked up by its request id is renewed first": pickedUpTenure,
		"a second run with the same request id fences the first":        sharedRequestID,
		"a job that three hosts fire runs once":                         jobRunsOnce,
		"a job whose host crashes is taken over once":                   crashedJob,
		"a job is completed through an outage":                          completionOutlastsOutage,
		"a write of unknown outcome can be repeated":                    unknownWrite,
		"a revoke of unknown outcome spares the successor":              unknownRevoke,
		"an acquire of unknown outcome can be repeated":                 unknownAcquire,
		"a job that the stopped command completed stays complete":       completedThoughStopped,
		"a stopped command without a job keeps its status":              stoppedWithoutJob,
		"a job stays open when TERM goes to every process":              termToEveryProcess,
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT} {
		tests["a job stays open after "+signal.String()] = func(b bed) { interruptedJob(b, signal) }
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGKILL} {
		tests["a holder and a waiter end cleanly on "+signal.String()] = func(b bed) { signalledRuns(b, signal) }
	}
	// They mostly wait for TTLs, so they need not take turns for a core as t.Parallel has them do.
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(bed{t, address, name}) }) })
	}
	running.Wait()
}

func (b bed) start(command string, arguments ...string) *testbed.Process {
	arguments = append([]string{"--endpoints", b.address, command, b.name}, arguments...)
	return testbed.StartProcess(b.T, exec.Command(testbed.Build(b.T, "cmd/leasectl"), arguments...))
}

func (b bed) ends(process *testbed.Process, code int, pattern string) {
	b.Helper()
	if got := process.Wait(); got != code || !regexp.MustCompile(pattern).MatchString(process.Output()) {
		b.Fatalf("exit code %d and output %q; want %d and %q", got, process.Output(), code, pattern)
	}
}

// prints waits for a pattern in a process's output and returns its last group.
func (b bed) prints(process *testbed.Process, pattern string) string {
	b.Helper()
	var match []string
	testbed.Eventually(b.T, pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(process.Output())
		return match != nil
	})
	return match[len(match)-1]
}

func (b bed) dial() *grpc.ClientConn {
	connection, err := grpc.NewClient(b.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = connection.Close() })
	return connection
}

// queue starts a run and waits until it stands in the queue.
func (b bed) queue(holder string, arguments ...string) *testbed.Process {
	b.Helper()
	process := b.start("run", append([]string{"--holder", holder}, arguments...)...)
	service := b.dial()
	testbed.Eventually(b.T, holder+" to wait", func() bool {
		response, _ := leasedv1.NewLeaseServiceClient(service).Get(b.Context(), &leasedv1.GetRequest{Name: b.name})
		return slices.ContainsFunc(response.GetState().GetWaiters(), func(waiter *leasedv1.Waiter) bool { return waiter.GetHolder() == holder })
	})
	return process
}

// hold starts a stubborn holder. It returns a command that says whether its grandchild lives.
func (b bed) hold(ttl string, flags ...string) (holder *testbed.Process, probe []string) {
	b.Helper()
	holder = b.start("run", append(flags, "--ttl", ttl, "--grace", "200ms", "--", "sh", "-c", stubborn)...)
	grandchild := b.prints(holder, `grandchild=(\d+)\n`)
	return holder, []string{"--", "sh", "-c", fmt.Sprintf("kill -0 %s 2>&- && echo overlap || echo alone", grandchild)}
}

func signalledRuns(b bed, signal syscall.Signal) {
	ttl, reason := "1h", "released"
	if signal == syscall.SIGKILL {
		ttl, reason = lapsingTTL, "expired"
	}
	holder, probe := b.hold(ttl)
	waiter, successor := b.queue("waiter", "--", "echo", "ran"), b.queue("successor", probe...)
	waiter.Signal(signal)
	b.ends(waiter, 128+int(signal), `^$`)
	holder.Signal(signal)
	if signal != syscall.SIGKILL {
		b.prints(holder, `waiting for the rest of its process group`)
		grandchild, _ := strconv.Atoi(b.prints(holder, `grandchild=(\d+)\n`))
		if err := syscall.Kill(grandchild, syscall.SIGKILL); err != nil {
			b.Fatalf("the grandchild was not left to end by itself: %v", err)
		}
	}
	b.ends(holder, 128+int(signal), ``)
	b.ends(successor, 0, `^alone\n$`)
	b.ends(b.start("history"), 0, reason+`\n$`)
}

func cutOffHolder(b bed) {
	proxy := testbed.StartProxy(b.T, b.address)
	holder, probe := b.hold(lapsingTTL, "--endpoints", proxy.Address())
	successor := b.queue("successor", probe...)
	proxy.Cut()
	b.ends(successor, 0, `^alone\n$`)
	proxy.Heal()
	b.ends(holder, 124, `no renewal succeeded`)
}

func stoppedHolder(b bed) {
	holder, probe := b.hold(lapsingTTL)
	successor := b.queue("successor", probe...)
	holder.Freeze()
	b.ends(successor, 0, `^alone\n$`)
	holder.Thaw()
	b.ends(holder, 124, `lease is lost`)
}

func revokedHolder(b bed) {
	holder, probe := b.hold(lapsingTTL)
	successor := b.queue("successor", probe...)
	b.ends(b.start("revoke"), 0, `revoked`)
	b.ends(successor, 0, `^alone\n$`)
	b.ends(holder, 124, `LEASE_LOST`)
}

// A replay does not renew, so without a renewal the deadline would be a guess.
func pickedUpTenure(b bed) {
	claim := []string{"--ttl", "1h", "--request-id", "again"}
	granted := b.prints(b.start("acquire", append(claim, "-o", "json")...), `"renewedAt":"[^"]+"`)
	run := b.start("run", append(claim, "--", testbed.Build(b.T, "cmd/leasectl"), "get", b.name, "-o", "json")...)
	b.ends(run, 0, `"renewedAt"`)
	if strings.Contains(run.Output(), granted) {
		b.Errorf("the command started on the old renewal: %s", run.Output())
	}
}

// The first run may only be paused when its restart comes, so both are alive.
func sharedRequestID(b bed) {
	script := `trap '"$0" write --collection $1.runs --insert {}; exit $?' USR1; echo generation=$LEASED_GENERATION; while :; do sleep 0.05; done`
	arguments := []string{"--ttl", "1h", "--request-id", "shared", "--", "sh", "-c", script, testbed.Build(b.T, "cmd/leasectl"), testbed.Database(b.T)}
	first := b.start("run", arguments...)
	old := b.prints(first, `generation=(\d+)\n`)
	second := b.start("run", arguments...)
	if b.prints(second, `generation=(\d+)\n`) == old {
		b.Fatalf("both runs have generation %s", old)
	}
	first.Signal(syscall.SIGUSR1)
	b.ends(first, 124, `STALE_GENERATION`)
	second.Signal(syscall.SIGUSR1)
	b.ends(second, 0, `INSERTED`)
}

// The job is over long before the next host fires, so a lock alone would run it three times.
func jobRunsOnce(b bed) {
	for _, want := range []string{`^ran\n$`, `^leasectl: nothing to do.*\n$`, `^leasectl: nothing to do.*\n$`} {
		b.ends(b.start("run", "--job-key", "tonight", "--", "sh", "-c", "sleep 0.01; echo ran"), 0, want)
	}
}

func crashedJob(b bed) {
	first, probe := b.hold(lapsingTTL, "--job-key", "tonight")
	job := append([]string{"--job-key", "tonight"}, probe...)
	second, third := b.queue("second", job...), b.queue("third", job...)
	first.Kill()
	b.ends(second, 0, `^alone\n$`)
	b.ends(third, 0, `^leasectl: nothing to do.*\n$`)
	b.ends(b.start("history"), 0, `second .* tonight \(completed\) +released\n.* tonight +expired\n$`)
}
