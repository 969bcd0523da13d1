// Package gateway speaks MongoDB's protocol, so that an unchanged program is fenced
// by the connection string of a tenure. docs/gateway.md is its contract.
//
// A connection logs in with a token, which binds it to its [Tenures]. Each command
// is then parsed (protocol), checked against the allow-list and the policy (vet),
// and takes one of three ways:
//
//   - A read goes to MongoDB (upstream), at a time after the tenure's grant.
//   - A write outside a transaction goes to [Writes], and never upstream.
//   - A user's transaction goes upstream, after a first statement that locks its
//     session's fence. The end of the tenure deletes that fence, so one of the two
//     fails. If the fence is gone the statement is an error, which makes MongoDB
//     abort. Not every failure of that statement does, so an instance passes on a
//     later one only once it has itself seen the fence locked in that transaction.
//
// MongoDB knows a session by a hash of the tenure and the driver's session id. So
// tenures cannot reach each other's sessions, and any instance can pass on any
// statement or commit. Only cursors belong to one instance.
//
// What the gateway remembers of a tenure only saves work and refuses early. It
// may forget any of it, and every write stays fenced.
package gateway
