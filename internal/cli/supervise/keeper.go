//go:build unix

package supervise

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

const (
	// keeperName differs from the wrapper's, so that killing by name spares the keeper.
	keeperName = "lease-keeper"
	// linger lets a command's helpers, such as a tee, finish by themselves after it.
	linger = 250 * time.Millisecond
	// recheck paces the search for survivors, whose end may send the keeper no signal.
	recheck = 20 * time.Millisecond
)

// Init must come first in the main function of a program that calls Run. In the
// keeper it does the keeper's work and exits; otherwise it returns at once.
func Init() {
	if len(os.Args) != 2 || os.Args[0] != keeperName {
		return
	}
	if err := keep(os.Args[1]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", keeperName, err)
		os.Exit(1)
	}
	os.Exit(0)
}

type keeper struct {
	reports *gob.Encoder
	group   int // also the command's process id
	grace   time.Duration
	// termAt and killAt follow the deadline until a stop begins, and then only come closer.
	termAt, killAt instant
	stopping       bool
	termSent       bool
	// While paused the command is stopped, and termAt is when the pause was due.
	paused   bool
	pauseFor time.Duration
	terminal bool
	// yieldDue is an order to yield that waits for the end of the pause.
	yieldDue bool
	// lingerUntil is zero until the command's own process has exited.
	lingerUntil instant
	outlived    bool // the wait for the rest of the group has been reported
	// signals are those sent to the keeper itself.
	signals <-chan os.Signal
	result  Result
}

func keep(socketNumber string) error {
	descriptor, err := strconv.Atoi(socketNumber)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(descriptor)
	socket := os.NewFile(uintptr(descriptor), "wrapper")
	decoder := gob.NewDecoder(socket)
	var wanted plan
	if err := decoder.Decode(&wanted); err != nil {
		return err
	}
	if err := becomeKeeper(); err != nil {
		return err
	}
	// These are caught and dropped, because ignoring them would pass to the command.
	signals := CatchSignals()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)

	k := &keeper{reports: gob.NewEncoder(socket), grace: wanted.Grace, pauseFor: wanted.PauseFor, terminal: wanted.Terminal, signals: signals}
	k.follow(wanted.Deadline)
	if now() >= k.termAt {
		k.send(report{Result: &Result{Interrupted: true}})
		return nil
	}
	if k.group, err = launch(wanted); err != nil {
		k.send(report{Failure: err.Error()})
		return nil
	}
	if wanted.Terminal {
		_ = syscall.Setpgid(0, k.group) // Fails only if the group is gone.
	}
	k.send(report{Group: k.group})
	k.watch(receive[order](decoder), children)
	k.send(report{Result: &k.result})
	return nil
}

func launch(wanted plan) (int, error) {
	// Linux sends the parent-death signal when the forking thread ends.
	runtime.LockOSThread()
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: commandAttributes()}
	attributes.Sys.Foreground = wanted.Foreground
	process, err := syscall.ForkExec(wanted.Path, wanted.Arguments, attributes)
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		// Shells and cron run a script that has no #! line, so users have such scripts.
		return syscall.ForkExec("/bin/sh", append([]string{"sh", wanted.Path}, wanted.Arguments[1:]...), attributes)
	case errors.Is(err, syscall.ENOENT):
		return 0, errors.New("the file or its interpreter is missing; check its #! line and line endings")
	}
	return process, err
}

// watch returns once nothing of the command is left.
func (k *keeper) watch(orders <-chan order, children <-chan os.Signal) {
	for k.reap() {
		select {
		case next, open := <-orders:
			if !open {
				orders = nil
				k.kill()
				continue
			}
			k.obey(next)
		case received := <-k.signals:
			if number, ok := received.(syscall.Signal); ok {
				k.overhear(number)
			}
		case <-children:
		case <-time.After(k.enforce()):
		}
	}
	// A keeper that was frozen cannot tell whether the group ended in time.
	if k.outlived && !k.termSent && now() >= k.killAt {
		k.result.Interrupted = true
	}
}

// overhear notes a signal that has come to the command without the wrapper: from the
// terminal, or from a shutdown that signals every process. TERM to the command's group
// does not count, because scripts send that to clean up after work that went well.
// Nor does the keeper's own, which can arrive after it has left the group.
func (k *keeper) overhear(number syscall.Signal) {
	if number != syscall.SIGTERM || syscall.Getpgrp() != k.group && !k.result.Yielded {
		k.result.Signal = firstToEnd(k.result.Signal, number)
	}
}

// leaveGroup keeps the keeper from killing itself with the group, or waiting for itself.
func (k *keeper) leaveGroup() {
	for _, number := range arrived(k.signals) {
		k.overhear(number)
	}
	_ = syscall.Setpgid(0, 0) // Fails only for a session's leader.
}

func (k *keeper) exited() bool { return k.lingerUntil != 0 }

// working reports whether the command's work goes on. A signal can end a script at
// once while its worker cleans up, so after one the whole group counts.
func (k *keeper) working() bool {
	return !k.exited() || k.told() && groupExists(k.group)
}

// told reports whether the command has been asked to end in its own time.
func (k *keeper) told() bool { return k.result.Signal != 0 || k.result.Yielded }

// yield spares a command that has ended or is ending, since many take a second TERM as an order to drop everything.
func (k *keeper) yield() {
	if !k.exited() && !k.told() && !k.termSent {
		k.result.Yielded = true
		_ = syscall.Kill(-k.group, syscall.SIGTERM)
	}
}

// attendToSurvivors deals with the processes that outlive the command's own.
func (k *keeper) attendToSurvivors() {
	switch {
	case k.termSent:
	case !k.working():
		k.stop()
	case !k.outlived:
		k.outlived = true
		k.send(report{Outlived: true})
		if k.result.Signal == syscall.SIGTERM || k.result.Yielded {
			return
		}
		// A shell has its background work ignore INT and QUIT, so that has yet to be told.
		for _, process := range membersIgnoring(k.group, k.result.Signal) {
			_ = syscall.Kill(process, syscall.SIGTERM)
		}
	}
}

func (k *keeper) obey(next order) {
	// An order can be taken before a timer that was due first.
	k.pauseIfDue()
	switch {
	case k.paused:
		k.obeyPaused(next)
	case next.Stop:
		k.stop()
	case next.Yield:
		k.yield()
	case next.Signal != 0:
		k.result.Signal = firstToEnd(k.result.Signal, next.Signal)
		_ = syscall.Kill(-k.group, next.Signal)
		if Ends(next.Signal) {
			_ = syscall.Kill(-k.group, syscall.SIGCONT)
		}
	case next.Deadline != 0 && !k.termSent && !k.stopping:
		k.follow(next.Deadline)
	}
}

func (k *keeper) follow(deadline instant) { k.termAt, k.killAt = deadline.add(-k.grace), deadline }

func (k *keeper) stop() {
	k.stopping = true
	k.termAt = min(k.termAt, now())
	k.killAt = min(k.killAt, k.termAt.add(k.grace))
}

// enforce sends the signals that are due and says when to look again.
func (k *keeper) enforce() time.Duration {
	k.pauseIfDue()
	if k.paused {
		return k.keepPaused()
	}
	if k.exited() && now() >= k.lingerUntil {
		k.attendToSurvivors()
	}
	moment := now()
	switch {
	case k.pauseFor > 0 && !k.stopping:
		// Only a pause can be due, and the next look begins it.
	case moment >= k.killAt:
		k.signalAll(syscall.SIGKILL)
		return recheck
	case moment >= k.termAt && !k.termSent:
		// A suspended process acts on TERM only once it continues.
		k.signalAll(syscall.SIGTERM, syscall.SIGCONT)
	}
	next := k.termAt
	if k.termSent {
		next = k.killAt
	}
	if k.exited() {
		next = min(next, moment.add(recheck))
	}
	return time.Duration(next - now())
}

func (k *keeper) signalAll(signals ...syscall.Signal) {
	if !k.termSent {
		k.termSent = true
		k.leaveGroup()
		working := k.working()
		k.result.Interrupted = k.result.Interrupted || working
		k.result.Leftovers = !working
	}
	for _, next := range signals {
		_ = syscall.Kill(-k.group, next)
		for _, process := range descendantsOutside(k.group) {
			_ = syscall.Kill(process, next)
		}
	}
}

// reap collects the children that have ended and reports whether any process is left.
func (k *keeper) reap() bool {
	for {
		var status syscall.WaitStatus
		process, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return groupExists(k.group)
		case process == 0:
			return true
		case process != k.group:
		case status.Exited():
			k.noteExit(status.ExitStatus())
		case status.Signaled():
			k.result.KilledBy = status.Signal()
			k.noteExit(128 + int(status.Signal()))
		case !k.termSent && !k.paused:
			k.send(report{Suspended: status.StopSignal()})
		}
	}
}

func (k *keeper) noteExit(status int) {
	k.result.Status = status
	k.lingerUntil = now().add(linger)
	// A keeper that was frozen cannot tell whether the command ended in time.
	k.result.Interrupted = k.result.Interrupted || now() >= k.killAt
	k.leaveGroup()
}

// send drops its error: a wrapper that has gone shows as the end of its orders.
func (k *keeper) send(message report) { _ = k.reports.Encode(message) }

func groupExists(group int) bool { return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }
