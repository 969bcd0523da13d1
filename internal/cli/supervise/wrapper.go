//go:build unix

package supervise

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// Supported says whether Run works on this system.
const Supported = true

// Run runs the command and returns once nothing of it is left. The command gets
// TERM when ctx ends or Grace before the deadline, and KILL after Grace or at the
// deadline, whichever comes first. Processes that outlive it are stopped likewise,
// except that after a signal to end its group has as long as it needs.
//
// A process may have one Run at a time, and must start no other program meanwhile.
func Run(ctx context.Context, command Command) (Result, error) {
	path, err := Find(command.Arguments[0])
	if err != nil {
		return Result{}, err
	}
	if ctx.Err() != nil {
		return Result{Interrupted: true}, nil
	}
	select {
	case <-command.Yield:
		return Result{Yielded: true}, nil
	default:
	}
	if err := adoptOrphans(); err != nil {
		return Result{}, err
	}
	strangers := descendantsOutside(0)
	process, socket, err := startKeeper(command.Environment)
	if err != nil {
		return Result{}, fmt.Errorf("starting %s: %w", keeperName, err)
	}
	w := &wrapper{command: command, keeper: process.Process, orders: gob.NewEncoder(socket), terminal: openTerminal(), strangers: strangers}
	defer func() {
		_ = process.Wait() // Its reports have said more than its status can.
		_ = socket.Close()
		w.terminal.close(w.group)
	}()
	deadline, moved := command.Deadline()
	w.send(plan{
		Path: path, Arguments: command.Arguments, Deadline: instantOf(deadline),
		Grace: command.Grace, PauseFor: command.PauseFor, Terminal: w.terminal.device != nil, Foreground: w.terminal.dedicated(),
	})
	return w.relay(ctx, moved, receive[report](gob.NewDecoder(socket)))
}

func startKeeper(environment []string) (*exec.Cmd, *os.File, error) {
	self, err := executable()
	if err != nil {
		return nil, nil, err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	// The keeper inherits its end under its present number. ExtraFiles would put
	// it at 3, over a file that the user may have opened for the command.
	defer func() { _ = syscall.Close(ends[1]) }()
	syscall.CloseOnExec(ends[0])
	socket := os.NewFile(uintptr(ends[0]), keeperName)
	process := &exec.Cmd{
		Path: self, Args: []string{keeperName, strconv.Itoa(ends[1])}, Env: environment,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := process.Start(); err != nil {
		return nil, nil, errors.Join(err, socket.Close())
	}
	return process, socket, nil
}

type wrapper struct {
	command  Command
	keeper   *os.Process
	orders   *gob.Encoder
	terminal *terminal
	group    int // zero until the command has started
	// strangers are the children that this process inherited, as from a shell's exec.
	strangers []int
	// endedBy is the first signal to end that was passed on.
	endedBy syscall.Signal
}

// relay carries messages both ways until the keeper's last.
func (w *wrapper) relay(ctx context.Context, moved <-chan struct{}, reports <-chan report) (Result, error) {
	done := ctx.Done()
	yield := w.command.Yield
	for {
		select {
		case <-moved:
			moved = w.passDeadline()
		case <-done:
			done = nil
			w.send(order{Stop: true})
		case <-yield:
			yield = nil
			w.send(order{Yield: true})
		case received := <-w.command.Signals:
			if number, ok := received.(syscall.Signal); ok {
				w.endedBy = firstToEnd(w.endedBy, number)
				w.send(order{Signal: number})
			}
		case <-w.terminal.suspendKey:
			w.send(order{Signal: syscall.SIGTSTP})
		case message, open := <-reports:
			switch {
			case !open:
				return Result{}, w.killUnkept()
			case message.Failure != "":
				return Result{}, fmt.Errorf("%q %w: %s", w.command.Arguments[0], ErrNotRunnable, message.Failure)
			case message.Result != nil:
				result := *message.Result
				// The keeper misses a signal that comes as the command ends.
				result.Signal = firstToEnd(result.Signal, w.endedBy, firstToEnd(arrived(w.command.Signals)...))
				return result, nil
			case message.Paused:
				w.terminal.borrow(w.group)
				w.command.OnPause(true)
			case message.Resumed:
				w.command.OnPause(false)
			case message.Outlived:
				w.command.OnOutlived()
			case message.Group != 0:
				w.group = message.Group
			case w.terminal.settle(w.group, message.Suspended):
				w.send(order{Signal: syscall.SIGCONT})
			}
		}
	}
}

// passDeadline tells the keeper the latest deadline, and returns the channel for the next.
func (w *wrapper) passDeadline() <-chan struct{} {
	deadline, moved := w.command.Deadline()
	if time.Until(deadline) > w.command.Grace {
		// This one ends a pause, and the command may read the terminal at once.
		w.terminal.giveBack(w.group)
	}
	w.send(order{Deadline: instantOf(deadline)})
	return moved
}

// send drops its errors: a keeper that has gone shows as the end of its reports.
func (w *wrapper) send(message any) {
	_ = w.keeper.Signal(syscall.SIGCONT) // In case somebody stopped it.
	_ = w.orders.Encode(message)
}

// killUnkept ends a command whose keeper has died, perhaps before naming its group.
func (w *wrapper) killUnkept() error {
	// The wait is bounded because a process may be one that cannot be signalled or reaped.
	for limit := time.Now().Add(time.Second); w.killRemaining() && time.Now().Before(limit); {
		time.Sleep(recheck)
	}
	return fmt.Errorf("the %s process died, so the command was killed", keeperName)
}

// killRemaining kills the group and what the wrapper has adopted from the keeper,
// and reports whether it found any process.
func (w *wrapper) killRemaining() (found bool) {
	if w.group != 0 && groupExists(w.group) {
		_ = syscall.Kill(-w.group, syscall.SIGKILL)
		found = true
	}
	for _, process := range descendantsOutside(0, w.strangers...) {
		if process != w.keeper.Pid {
			_ = syscall.Kill(process, syscall.SIGKILL)
			_, _ = syscall.Wait4(process, nil, syscall.WNOHANG, nil)
			found = true
		}
	}
	return found
}
