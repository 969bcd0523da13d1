package supervise_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	// stubborn starts a grandchild that ignores TERM.
	stubborn = `sh -c 'trap "" TERM HUP INT; echo stubborn=$$; exec sleep 100' & `
	// daemon starts one that also leaves the group and its parent.
	daemon = `(setsid sh -c 'trap "" TERM; echo daemon=$$; exec sleep 100' &); `
)

func TestTheCommandGetsStreamsAndFilesAndGivesItsStatus(t *testing.T) {
	t.Parallel()
	extra, err := os.Open("supervise.go")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = extra.Close() }()
	command := wrapper(t, "1m", "1s", "sh", "-c", `cat; head -1 <&3; printf '%s\n' "$0" | od -An -tx1; exit 7`, "\xff")
	command.Stdin, command.ExtraFiles = strings.NewReader("typed\n"), []*os.File{extra}
	start(t, command).expect(`typed\n// Package supervise.*\n ff 0a\nresult={Status:7 Interrupted:false Leftovers:false`)
}

func TestTheCommandOutlivesItsFirstDeadlineWhileThatMoves(t *testing.T) {
	t.Parallel()
	start(t, wrapper(t, "2s", "100ms", "sleep", "2.2")).expect(`Status:0 Interrupted:false`)
}

func TestNothingStartsWhenTermIsAlreadyDue(t *testing.T) {
	t.Parallel()
	start(t, wrapper(t, "1s", "2s", "echo", "ran")).expect(`^result={Status:0 Interrupted:true`)
}

func TestAnEndedContextBringsTermAndThenKill(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1m", "1s", "sh", "-c", `trap 'echo cleaning up; exit 0' TERM; `+stubborn+`wait`))
	grandchild := s.expectProcess("stubborn")
	s.signal(s.process.Pid, endContext)
	s.expect(`cleaning up\nresult={Status:0 Interrupted:true`)
	if !gone(grandchild) {
		t.Error("Run returned while the grandchild lived")
	}
}

func TestLeftoversAreStoppedBeforeRunReturns(t *testing.T) {
	t.Parallel()
	for label, script := range map[string]string{"stubborn": stubborn, "daemon": daemon} {
		command := wrapper(t, "1m", "100ms", "sh", "-c", script+`read line; exit 3`)
		input, err := command.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		s := start(t, command)
		leftover := s.expectProcess(label)
		_ = input.Close()
		s.expect(`Status:3 Interrupted:false Leftovers:true`)
		if !gone(leftover) {
			t.Errorf("Run returned while the %s process lived", label)
		}
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1m", "1s", "sh", "-c", `trap 'echo reloaded' USR1; echo ready; while :; do sleep 0.1; done`))
	s.expect("ready")
	s.signal(s.process.Pid, syscall.SIGUSR1)
	s.expect("reloaded")
	s.signal(s.process.Pid, syscall.SIGTERM)
	s.expect(`Status:143 Interrupted:false Leftovers:false Signal:terminated`)
}

func TestHangUpStaysIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	inner := wrapper(t, "1m", "1s", "sh", "-c", `kill -HUP $$; echo survived`)
	start(t, exec.Command("nohup", inner.Args...)).expect(`survived\nresult={Status:0`)
}

func TestNothingSurvivesTheKillingOfTheWrappersGroup(t *testing.T) {
	t.Parallel()
	for label, script := range map[string]string{"stubborn": stubborn, "daemon": daemon} {
		s := start(t, wrapper(t, "1h", "10m", "sh", "-c", `echo keeper=$PPID; echo shell=$$; `+script+`sleep 100`))
		keeper, shell, grandchild := s.expectProcess("keeper"), s.expectProcess("shell"), s.expectProcess(label)
		s.signal(-s.process.Pid, syscall.SIGKILL)
		s.until("all to die", func() bool { return gone(shell) && gone(grandchild) && gone(keeper) })
	}
}

func TestAStoppedWrappersCommandEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "2s", "500ms", "sh", "-c", `trap 'echo warned' TERM; `+stubborn+`wait; wait`))
	grandchild := s.expectProcess("stubborn")
	s.signal(-s.process.Pid, syscall.SIGSTOP)
	s.expect("warned")
	s.until("the grandchild to die", func() bool { return gone(grandchild) })
	s.signal(-s.process.Pid, syscall.SIGCONT)
	s.expect(`Interrupted:true`)
}

func TestAnExitAfterTheDeadlineIsNotTrusted(t *testing.T) {
	t.Parallel()
	command := wrapper(t, "2s", "100ms", "sh", "-c", `echo keeper=$PPID; echo shell=$$; read line; sleep 2`)
	input, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	s := start(t, command)
	keeper, shell := s.expectProcess("keeper"), s.expectProcess("shell")
	for _, process := range []int{s.process.Pid, keeper} {
		s.signal(process, syscall.SIGSTOP)
		s.until("it to stop", func() bool { return state(process) == 'T' })
	}
	_ = input.Close()
	s.until("the command to end", func() bool { return gone(shell) })
	s.signal(keeper, syscall.SIGCONT)
	s.until("the keeper to end", func() bool { return gone(keeper) })
	s.signal(s.process.Pid, syscall.SIGCONT)
	if interrupted := s.expect(`Interrupted:(\w+) `); interrupted != "true" {
		t.Errorf("the command outran its deadline unnoticed: %s", s)
	}
}

func TestTheCommandDoesNotOutliveItsKeeper(t *testing.T) {
	t.Parallel()
	for label, script := range map[string]string{"stubborn": stubborn, "daemon": daemon} {
		s := start(t, wrapper(t, "1h", "10m", "sh", "-c", `echo keeper=$PPID; `+script+`sleep 100`))
		keeper, grandchild := s.expectProcess("keeper"), s.expectProcess(label)
		s.signal(keeper, syscall.SIGKILL)
		s.expect(`error=the lease-keeper process died`)
		if !gone(grandchild) {
			s.signal(grandchild, syscall.SIGKILL)
			t.Errorf("Run returned while the %s process lived", label)
		}
	}
}

func TestAStoppedKeeperIsWoken(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1h", "10m", "sh", "-c", `echo keeper=$PPID; exec sleep 100`))
	keeper := s.expectProcess("keeper")
	s.signal(keeper, syscall.SIGSTOP)
	s.until("the keeper to stop", func() bool { return state(keeper) == 'T' })
	s.signal(s.process.Pid, endContext)
	s.expect(`Status:143 Interrupted:true`)
}

// Not parallel: a file that a forked sibling holds open for writing cannot be run.
func TestScriptsAsPeopleWriteThem(t *testing.T) {
	for _, test := range []struct {
		text string
		mode os.FileMode
		want string
	}{
		{"echo no first line $1\n", 0o700, "no first line here\n"},
		{"#!/bin/sh\r\necho hello\r\n", 0o700, "cannot be run: .* line endings"},
		{"#!/bin/sh\n", 0o600, "cannot be run: permission denied"},
	} {
		path := filepath.Join(t.TempDir(), "job")
		if err := os.WriteFile(path, []byte(test.text), test.mode); err != nil {
			t.Fatal(err)
		}
		start(t, wrapper(t, "1m", "1s", path, "here")).expect(test.want)
	}
}
