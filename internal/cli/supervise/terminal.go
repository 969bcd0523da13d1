//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// suspendLatency is ample for a stop signal to reach every thread of the wrapper.
const suspendLatency = 100 * time.Millisecond

// terminal does a shell's job control for the command, which is in another process
// group than the one that the user's shell gave the terminal to.
type terminal struct {
	device     *os.File       // nil without a controlling terminal, as under cron
	suspendKey chan os.Signal // Ctrl-Z while the wrapper has the terminal
	borrowed   bool           // the wrapper has taken it from a paused command
}

func openTerminal() *terminal {
	device, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return &terminal{}
	}
	t := &terminal{device: device, suspendKey: make(chan os.Signal, 1)}
	signal.Notify(t.suspendKey, syscall.SIGTSTP)
	// Taking the terminal back from the background would otherwise stop the wrapper.
	signal.Ignore(syscall.SIGTTOU)
	return t
}

// close takes the terminal back from the command's group.
func (t *terminal) close(group int) {
	if t.device == nil {
		return
	}
	// A command that was a shell may have passed it to a group of its own, now gone.
	if holder := foreground(t.device); holder > 0 && (holder == group || !groupExists(holder)) {
		t.give(syscall.Getpgrp())
	}
	signal.Stop(t.suspendKey)
	_ = t.device.Close()
}

// dedicated reports whether the wrapper is a foreground job on its own. In a
// pipeline or a script others need the terminal too, so there the command gets
// it only when it tries to use it.
func (t *terminal) dedicated() bool {
	return t.device != nil && foreground(os.Stdin) == os.Getpid() && foreground(os.Stdout) == os.Getpid()
}

// settle answers a signal that stopped the command, and reports whether to continue it.
func (t *terminal) settle(group int, cause syscall.Signal) bool {
	if t.device == nil {
		return false
	}
	own, holder := syscall.Getpgrp(), foreground(t.device)
	wantsTerminal := cause == syscall.SIGTTIN || cause == syscall.SIGTTOU
	switch {
	case wantsTerminal && holder == own:
	case !wantsTerminal && cause != syscall.SIGTSTP && holder != group:
		return false // Whoever stopped it will continue it.
	default:
		if holder == group {
			t.give(own)
		}
		// The wrapper stops too, so that the shell prompts. Go cannot uncatch TSTP,
		// and STOP, unlike TTIN, would act even with no shell to undo it.
		_ = syscall.Kill(0, syscall.SIGTTIN)
		time.Sleep(suspendLatency)
	}
	if (wantsTerminal || holder == group) && foreground(t.device) == own {
		t.give(group)
	}
	return true
}

// borrow takes the terminal from a paused command. There Ctrl-C would go unheard, and
// a hang-up would send the command CONT.
func (t *terminal) borrow(group int) {
	if t.device != nil && foreground(t.device) == group {
		t.borrowed = true
		t.give(syscall.Getpgrp())
	}
}

// giveBack undoes borrow.
func (t *terminal) giveBack(group int) {
	if t.borrowed && foreground(t.device) == syscall.Getpgrp() {
		t.give(group)
	}
	t.borrowed = false
}

// give drops its error, which means that the terminal or the group has gone.
func (t *terminal) give(group int) {
	_ = unix.IoctlSetPointerInt(int(t.device.Fd()), unix.TIOCSPGRP, group)
}

// foreground is the group that has the terminal, or 0 if file is not the controlling one.
func foreground(file *os.File) int {
	group, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	if err != nil {
		return 0
	}
	return group
}
