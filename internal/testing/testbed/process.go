package testbed

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/dev/tether"
)

// shownOutput is how much of a process's output a failed test prints.
const shownOutput = 8 << 10

// Process is a program that a test has started.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	child   *tether.Child
	output  string
}

// StartProcess starts command in a process group of its own and kills it when the
// test ends. Stdout and Stderr, where the command leaves them nil, go to Output.
func StartProcess(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	// A pipe would keep Wait from returning while a grandchild holds it open.
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	if command.Stdout == nil {
		command.Stdout = output
	}
	if command.Stderr == nil {
		command.Stderr = output
	}
	if command.WaitDelay == 0 {
		command.WaitDelay = time.Second
	}
	child, err := tether.Start(command)
	if err := errors.Join(err, output.Close()); err != nil {
		t.Fatalf("start %s: %v", command, err)
	}
	p := &Process{t: t, command: command, child: child, output: output.Name()}
	t.Cleanup(func() {
		p.Kill()
		if text := p.Output(); t.Failed() && text != "" {
			t.Logf("output of %s:\n%s", command, text[max(0, len(text)-shownOutput):])
		}
	})
	return p
}

// PID is the process's id.
func (p *Process) PID() int { return p.child.Pid }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.child.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Errorf("send %v to %s: %v", signal, p.command, err)
	}
}

// Kill ends the process at once, frozen or not, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.child.Kill()
	<-p.child.Done()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.child.Done():
		return true
	default:
		return false
	}
}

// Wait returns the exit status as a shell shows it: 128 + N after signal N. It fails
// the test if the process does not exit.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.child.Done():
	case <-time.After(patience):
		p.t.Fatalf("%s did not exit within %s", p.command, patience)
	}
	if status, ok := p.command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.command.ProcessState.ExitCode()
}

// Output is what the process has printed so far.
func (p *Process) Output() string {
	p.t.Helper()
	text, err := os.ReadFile(p.output)
	if err != nil {
		p.t.Errorf("read the output of %s: %v", p.command, err)
	}
	return string(text)
}
