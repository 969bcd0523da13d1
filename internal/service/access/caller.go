package access

import (
	"context"
	"slices"
)

// Permission is one kind of use of a lease.
type Permission string

// The permissions, as the auth file spells them. None implies another.
const (
	Read  Permission = "read"
	Hold  Permission = "hold"
	Write Permission = "write"
	Admin Permission = "admin"
)

// Caller is whoever sent a request. Its zero value may do nothing.
type Caller struct {
	// Principal is empty without authentication.
	Principal string
	// Peer is the HOST:PORT that the request came from.
	Peer string

	unrestricted bool
	gate         *Gate
	// proof is what the caller showed. Each decision looks it up again, so that a
	// reloaded auth file also governs calls that are already open.
	proof proof
}

// Unrestricted is a caller of a service that has no authentication.
func Unrestricted(peer string) Caller { return Caller{Peer: peer, unrestricted: true} }

// Known reports whether the service still accepts the caller's credential or certificate.
func (c Caller) Known() bool { return c.unrestricted || c.principal() != nil }

// May reports whether the caller has the permission on the lease or, for a seat, on its name.
func (c Caller) May(permission Permission, name string) bool {
	return c.unrestricted || slices.ContainsFunc(c.patterns(permission), func(p pattern) bool { return p.matchesLease(name) })
}

// MayUnder reports whether the caller has the permission on any name with the prefix.
func (c Caller) MayUnder(permission Permission, prefix string) bool {
	return c.unrestricted || slices.ContainsFunc(withSeats(c.patterns(permission)), func(p pattern) bool { return p.overlaps(prefix) })
}

func (c Caller) patterns(permission Permission) []pattern {
	if known := c.principal(); known != nil {
		return known.allowed[permission]
	}
	return nil
}

func (c Caller) principal() *principal {
	if c.gate == nil {
		return nil
	}
	// A proof that has moved to another principal must not act under the old name.
	if known := c.gate.principals.current()[c.proof]; known != nil && known.name == c.Principal {
		return known
	}
	return nil
}

type callerKey struct{}

// NewContext attaches a caller to the context of its request.
func NewContext(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// FromContext returns the request's caller. If there is none, the result may do nothing.
func FromContext(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}
