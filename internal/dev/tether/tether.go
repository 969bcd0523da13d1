// Package tether starts child processes that do not outlive this one, even when
// this one is killed and runs no clean-up.
//
// It promises that for the child only, not for what the child starts.
package tether

import (
	"os"
	"os/exec"
	"runtime"
)

// Child is a process that has been started.
type Child struct {
	*os.Process
	done chan struct{}
	err  error
}

// Start starts command and waits for it in the background. Unless the command has
// process attributes of its own it gets its own process group, so that Ctrl-C
// reaches only the parent, which then decides the order of the shutdown.
func Start(command *exec.Cmd) (*Child, error) {
	child := &Child{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(child.done)
		// Linux ties a child to the thread that started it, so that thread has to
		// live as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()

		untie, err := startTied(command)
		started <- err
		if err == nil {
			child.err = command.Wait()
			untie()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	child.Process = command.Process
	return child, nil
}

// Done is closed once the process has exited.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait returns what exec.Cmd.Wait returned. It may be called many times.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}
