// Package batch decides which requests share a transaction, and when it starts.
//
// A commit costs far more than a statement, so requests share commits. But one
// failed statement aborts its whole transaction, and one slow statement delays all
// of it. The [Engine] sees to it that a lease pays for such trouble itself.
//
// It has two lanes. The shared lane runs one group at a time, so whatever arrives
// during a commit shares the next. The isolated lane runs a few transactions beside
// it, for the leases that have been in trouble and the requests that go alone. In
// both, leases take turns, however many requests each has waiting.
//
// MongoDB seldom says whose fault a failure was, so the engine searches. The leases
// of a troubled group go on in groups an eighth the size, and those whose group then
// succeeds return to the shared lane. A lease that has trouble by itself stays
// isolated until it has had none for a second, and its own groups shrink in the same
// way until the request at fault is alone.
//
// The package does no I/O and reads no clock. It does not know what a request is:
// an instance has one engine for lease commands and one for writes.
package batch
