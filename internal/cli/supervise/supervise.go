// Package supervise runs a command that must be gone by a moving deadline.
//
// Three parties take part. The wrapper is the program that calls Run. It starts
// the keeper, a second copy of itself in a process group of its own, and the
// keeper starts the command in a third group. The wrapper tells the keeper each
// new deadline, and the keeper enforces the last one that it heard. So a wrapper
// that is stopped cannot let the command outrun its deadline, and one that is
// killed, which closes their socket, takes the command with it. If the keeper is
// killed, the wrapper kills the command.
//
// A terminal sends Ctrl-C to the command's group and not to the wrapper. To learn
// of it, a keeper that has a terminal joins that group while the command runs.
//
// With PauseFor the keeper stops the command instead of ending it, and nothing but a
// later deadline makes it send CONT. Meanwhile the wrapper has the terminal.
//
// On Linux the keeper adopts orphans, so all of this reaches every descendant,
// even one that left the group. Elsewhere it reaches the group only.
//
// Not covered: processes that this user may not signal, work handed to a daemon,
// the command's children when wrapper and keeper are killed together, and a
// command that runs on while both are stopped.
package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Why a command did not start.
var (
	ErrNotFound    = errors.New("command not found")
	ErrNotRunnable = errors.New("cannot be run")
)

// Command is what to run, and for how long. It shares the wrapper's standard
// streams, other inherited files and working directory.
type Command struct {
	// Arguments starts with the program's name.
	Arguments   []string
	Environment []string
	// Deadline says when the command must be gone. The channel closes when that has moved.
	Deadline func() (time.Time, <-chan struct{})
	// Grace is the time from TERM to KILL.
	Grace time.Duration
	// PauseFor, if not zero, sends STOP where a deadline that has not moved would send TERM.
	// CONT follows a deadline that is more than Grace ahead. KILL follows if this time
	// passes first, or the context ends, or a signal asks the command to end.
	PauseFor time.Duration
	// OnPause is called as each pause begins, and as it ends with CONT.
	OnPause func(paused bool)
	// Signals, from CatchSignals, are passed on to the command's group.
	Signals <-chan os.Signal
	// Yield, once closed, sends the command's group TERM. As after a signal, and unlike
	// after the context's end, it then has as long as the deadline keeps moving.
	Yield <-chan struct{}
	// OnOutlived is called once if the command has ended after a signal, and Run
	// goes on waiting for the rest of its group.
	OnOutlived func()
}

// Result says how a command ended.
type Result struct {
	// Status is the exit status as a shell gives it: 128 plus the number for a signal.
	Status int
	// KilledBy is the signal of which the command died, or zero if it exited.
	KilledBy syscall.Signal
	// Interrupted means that the deadline or the context stopped the command or
	// kept it from starting, or that it may have outrun the deadline. Status then
	// says nothing about its work.
	Interrupted bool
	// Yielded means that Yield told the command to stop, or kept it from starting.
	Yielded bool
	// Leftovers means that the command ended and left processes that had to be stopped.
	Leftovers bool
	// Signal is the first signal that asked the command to end, passed on by the
	// wrapper, or sent by the terminal or to every process. It is zero if none came.
	Signal syscall.Signal
}

// Find looks a program up as a shell does. Its errors are ErrNotFound or ErrNotRunnable.
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	if _, set := os.LookupEnv("PATH"); !set && !strings.Contains(name, "/") {
		// This is where execvp looks without a PATH, as after env -i.
		if path, err = exec.LookPath("/bin/" + name); err != nil {
			path, err = exec.LookPath("/usr/bin/" + name)
		}
	}
	switch {
	case err == nil, errors.Is(err, exec.ErrDot):
		return path, nil
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%q: %w", name, ErrNotFound)
	default:
		return "", fmt.Errorf("%q %w: %w", name, ErrNotRunnable, errors.Unwrap(err))
	}
}
