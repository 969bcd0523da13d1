//go:build unix

package supervise

import (
	"syscall"
	"time"
)

// restop is how often a paused group gets STOP again. Anyone may send it CONT, and the
// keeper hears of that only for the command's own process.
const restop = 100 * time.Millisecond

// pauseIfDue stops the command where it would otherwise get TERM for want of a later deadline.
func (k *keeper) pauseIfDue() {
	if k.pauseFor == 0 || k.paused || k.stopping || now() < k.termAt {
		return
	}
	k.paused = true
	// The keeper stays outside for the whole pause. From inside it would let the group
	// become an orphan if the wrapper died, and the system sends those CONT.
	k.leaveGroup()
	_ = syscall.Kill(-k.group, syscall.SIGSTOP)
	// A stopped process starts no other, so this ends.
	stopped := map[int]bool{}
	for found := true; found && now() < k.termAt.add(k.pauseFor); {
		found = false
		for _, process := range descendantsOutside(k.group) {
			if !stopped[process] && syscall.Kill(process, syscall.SIGSTOP) == nil {
				stopped[process] = true
				found = true
			}
		}
	}
	k.send(report{Paused: true})
}

// keepPaused is enforce for a paused command.
func (k *keeper) keepPaused() time.Duration {
	left := time.Duration(k.termAt.add(k.pauseFor) - now())
	if left <= 0 {
		k.kill()
		return 0
	}
	_ = syscall.Kill(-k.group, syscall.SIGSTOP)
	return min(left, restop)
}

// obeyPaused lets only a deadline continue the command. A command that is told to end
// is killed, because it would have to run in order to clean up.
func (k *keeper) obeyPaused(next order) {
	switch {
	case next.Stop:
		k.kill()
	case Ends(next.Signal):
		k.result.Signal = firstToEnd(k.result.Signal, next.Signal)
		k.kill()
	case next.Yield:
		k.yieldDue = true
	case next.Signal == syscall.SIGCONT:
	case next.Signal != 0:
		_ = syscall.Kill(-k.group, next.Signal) // It waits there until the command continues.
	case next.Deadline != 0:
		k.resume(next.Deadline)
	}
}

// resume ignores a deadline that came too late to be run under, or after the pause's end.
func (k *keeper) resume(deadline instant) {
	outside := descendantsOutside(k.group)
	moment := now()
	if moment >= deadline.add(-k.grace) || moment >= k.termAt.add(k.pauseFor) {
		return
	}
	k.paused = false
	k.follow(deadline)
	if k.terminal && !k.exited() {
		_ = syscall.Setpgid(0, k.group) // Fails only if the group is gone.
	}
	// A parent that continued first would find its children stopped, and might act on that.
	for index := len(outside) - 1; index >= 0; index-- {
		_ = syscall.Kill(outside[index], syscall.SIGCONT)
	}
	_ = syscall.Kill(-k.group, syscall.SIGCONT)
	k.send(report{Resumed: true})
	if k.yieldDue {
		k.yield()
	}
}

// kill ends the command with no TERM and no grace.
func (k *keeper) kill() {
	k.paused = false
	k.stopping = true
	k.termAt = 0
	k.killAt = 0
	k.signalAll(syscall.SIGKILL)
}
