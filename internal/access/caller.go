package access

import "context"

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
}

// Unrestricted is a caller of a service that has no authentication.
func Unrestricted(peer string) Caller { return Caller{Peer: peer, unrestricted: true} }

// May reports whether the caller has the permission on the lease.
func (c Caller) May(Permission, string) bool { return c.unrestricted }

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
