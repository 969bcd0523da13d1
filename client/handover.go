package client

// Handover returns a channel that is closed once an operator has asked this holder to make
// way for another, which it learns from a renewal. The lease stays good: finish the work,
// write what must be written, and release it. A holder that takes longer than the operator's
// grace is revoked.
//
// [Client.Lead] and [Client.Shard] watch it themselves, and end the work's context with [ErrHandover].
func (l *Lease) Handover() <-chan struct{} { return l.handover }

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
