package client

import "context"

// Handover returns a channel that is closed once an operator has asked this holder to make
// way for another, which it learns from a renewal. The lease stays good: finish the work,
// write what must be written, and release it. A holder that takes longer than the operator's
// grace is revoked.
//
// [Client.Lead] and [Client.Shard] watch it themselves, and end the work's context with [ErrHandover].
func (l *Lease) Handover() <-chan struct{} { return l.handover }

// onStop has stop called, at once if need be, when the lease's context ends or a handover is asked for.
func (l *Lease) onStop(stop context.CancelCauseFunc) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.stopWork = stop
	if cause := l.causeLocked(); cause != nil {
		stop(cause)
	}
	l.noteHandoverLocked()
}

// noteHandoverLocked passes on what the latest grant says. That cannot be taken back, since
// the work may have begun to stop by the time that the service withdraws the request.
func (l *Lease) noteHandoverLocked() {
	if l.grant.handover && !l.askedToStop() {
		close(l.handover)
	}
	if l.askedToStop() && l.stopWork != nil {
		l.stopWork(ErrHandover)
	}
}

func (l *Lease) askedToStop() bool {
	select {
	case <-l.handover:
		return true
	default:
		return false
	}
}
