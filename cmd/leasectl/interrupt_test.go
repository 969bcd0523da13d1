//go:build unix

package main

import (
	"strconv"
	"syscall"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

// obliging starts a run whose command answers a signal to end with some last work and exit 0.
func (b bed) obliging(lastWork string, flags ...string) (run *testbed.Process, command int) {
	b.Helper()
	script := `ulimit -c 0; trap '` + lastWork + `; exit 0' TERM INT HUP QUIT; echo keeper=$PPID command=$$; while :; do sleep 0.05; done`
	run = b.start("run", append(flags, "--", "sh", "-c", script, testbed.Build(b.T, "cmd/leasectl"))...)
	command, _ = strconv.Atoi(b.prints(run, `command=(\d+)\n`))
	return run, command
}

func interruptedJob(b bed, signal syscall.Signal) {
	run, _ := b.obliging("true", "--job-key", "tonight")
	run.Signal(signal)
	b.ends(run, 128+int(signal), `does not complete job tonight`)
	b.ends(b.start("run", "--job-key", "tonight", "--wait", "0", "--", "echo", "ran"), 0, `^ran\n$`)
}

// A shutdown signals every process, and the command can be gone before leasectl has its turn.
func termToEveryProcess(b bed) {
	run, command := b.obliging("true", "--job-key", "tonight", "--ttl", "1h")
	run.Freeze()
	run.Signal(syscall.SIGTERM)
	keeper, _ := strconv.Atoi(b.prints(run, `keeper=(\d+) `))
	for _, process := range []int{keeper, command} {
		if err := syscall.Kill(process, syscall.SIGTERM); err != nil {
			b.Fatal(err)
		}
	}
	testbed.Eventually(b.T, "the command to end", func() bool { return syscall.Kill(command, 0) != nil })
	run.Thaw()
	b.ends(run, 143, `does not complete job tonight`)
}

func completedThoughStopped(b bed) {
	for key, completion := range map[string]string{
		"written":  `"$0" write --collection ` + testbed.Database(b.T) + `.runs --insert {} --complete-job`,
		"released": `"$0" release "$LEASED_NAME" --generation $LEASED_GENERATION --complete-job`,
	} {
		run, _ := b.obliging(completion, "--job-key", key, "--ttl", "1h")
		run.Signal(syscall.SIGTERM)
		b.ends(run, 0, ``)
		b.ends(b.start("run", "--job-key", key, "--", "echo", "ran"), 0, `nothing to do`)
	}
}

func stoppedWithoutJob(b bed) {
	run, _ := b.obliging("true")
	run.Signal(syscall.SIGTERM)
	b.ends(run, 0, ``)
}
