// Package client takes leases from a leased service, keeps them alive and
// writes to MongoDB under them.
//
// [Client.Lead] runs a function while this process holds a lease, and is what
// most programs need. [Client.Acquire] returns the handle itself, [Client.Shard]
// spreads many leases over the live workers, and [Client.Watch] and
// [Client.Follow] report who holds what.
//
// # What is promised
//
// A [Lease.Write] applies whole or not at all, and only during the tenure. That
// rests on no clock: the service refuses a holder that was paused for an hour. What a
// MongoDB driver writes through [Lease.FencedURI] is fenced in the same way.
//
// Every other effect is only as safe as the work's context. It ends as soon as
// the service reports the loss, and at the latest at the lease's deadline: the
// moment the last successful request was first sent, plus the TTL, less a guard.
// That is before a successor can be granted, provided that the clocks run at
// nearly the same rate. But a process can be paused between looking at its
// context and acting, and Go's monotonic clock may stand still while the machine
// is suspended. Give other systems [Lease.Generation] as a fencing token.
//
// # Failures
//
// The client renews in the background at a sixth of the TTL. It gives each
// request an id, sends it again when the outcome is unknown, and moves to another
// instance when one fails or freezes. When it has to give up on a write, the
// error is [ErrUnknownOutcome]; every other error of a write means that nothing
// was applied.
package client
