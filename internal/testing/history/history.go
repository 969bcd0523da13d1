// Package history judges a recorded run of the service. It has one checker for
// each guarantee, and a model that porcupine checks for linearizability.
//
// A call that failed without a refusal may have been applied, at any later time
// or never. What did happen is settled afterwards from the stored data and the
// service's own list of tenures, and the checkers hold those to what callers were told.
//
// All times are readings of the recorder's one monotonic clock. The package does
// not judge disabled leases, bans, values or forgotten jobs.
package history

import (
	"cmp"
	"fmt"
	"time"
)

// Kind is what a call asked for.
type Kind string

// Read goes straight to MongoDB and counts a lease's writes. GatewayRead counts them
// under a tenure, perhaps on a secondary. The rest are RPCs, but for a Write with a Route.
const (
	Acquire Kind = "acquire"
	Renew   Kind = "renew"
	Release Kind = "release"
	Revoke  Kind = "revoke"
	Check   Kind = "check"
	Write   Kind = "write"
	Get     Kind = "get"
	Purge   Kind = "purge"
	Read    Kind = "read"

	Handover    Kind = "handover"
	RenewBundle Kind = "renew bundle"
	GatewayRead Kind = "gateway read"
)

// Outcome is what the caller learned.
type Outcome string

// Lost stands for every way of saying that a generation is not current.
// Unexpected is an error that no well-formed request should get.
const (
	Unknown      Outcome = "unknown"
	Done         Outcome = "done"
	Held         Outcome = "held"
	Lost         Outcome = "lost"
	Unmet        Outcome = "expectation failed"
	TimedOut     Outcome = "write timed out"
	Rejected     Outcome = "write rejected"
	Displaced    Outcome = "displaced from the queue"
	JobCompleted Outcome = "job completed"
	NoWaiter     Outcome = "no such waiter"
	SeatsDiffer  Outcome = "seats differ"
	Unexpected   Outcome = "unexpected"
)

// Call is one sending of one request. A retry is another Call with the same Request.
type Call struct {
	Worker, Instance int
	Kind             Kind
	Name             string
	Route            Route
	// Request is the request id of an Acquire or a Write. An Acquire also uses it
	// as its holder label, which ties every tenure to the request that won it.
	Request string
	// Shared is the request id of an Acquire with a nonce. Its Request then names the two together.
	Shared string
	// Generation is the one offered or, for Acquire and Get, the one in the answer.
	Generation int64
	// Also are the other tenures of a joint Write or GatewayRead, and Blamed is the lease that its refusal names.
	Also   []TenureID
	Blamed string

	// Seats is how many an Acquire of Name asks for one of, and Seat is the one in its answer.
	Seats, Seat int

	TTL, LockDelay, Wait time.Duration
	JobKey               string
	CompleteJob, Force   bool
	// Count is how many writes a read or a write with a Route found, or a Conditional write requires.
	Count       int
	Conditional bool
	// To and Grace are those of a Handover.
	To    string
	Grace time.Duration
	// Keeper names one life of a client with one bundle, in a RenewBundle and in the Renews that stand for its Claims.
	// Bundle is the one offered, and then the one in the answer.
	Keeper, Bundle string
	Claims         []Claim
	// Slow marks a Write whose own statements take long.
	Slow bool

	Sent, Answered time.Duration
	Outcome        Outcome
	// Result is a Write's results, or the text of an error.
	Result string
	// Queue holds the waiters' labels in the answer to a Get.
	Queue []string
}

func (c *Call) String() string {
	return fmt.Sprintf("[%v to %v, instance %d: %s]", c.Sent, c.Answered, c.Instance, c.describe())
}

// Label is the call's Route, or else its Kind.
func (c *Call) Label() string { return cmp.Or(string(c.Route), string(c.Kind)) }

func (c *Call) describe() string {
	text := fmt.Sprintf("%s %s generation %d", c.Label(), c.Request, c.Generation)
	if c.Kind == Read || c.Conditional {
		text += fmt.Sprintf(" count %d", c.Count)
	}
	return text + ": " + string(c.Outcome)
}

// definite reports whether the caller learned what happened.
func (c *Call) definite() bool { return c.Outcome != Unknown && c.Outcome != Unexpected }

// EndReason says why a tenure ended.
type EndReason string

// The values are those of the API's enum.
const (
	Released EndReason = "END_REASON_RELEASED"
	Expired  EndReason = "END_REASON_EXPIRED"
	Revoked  EndReason = "END_REASON_REVOKED"
)

// EventType is what a watcher was told.
type EventType string

// A snapshot is recorded only once it is whole, as a Reset followed by a SeenHeld
// or a SeenFree for each lease in it.
const (
	Reset    EventType = "snapshot"
	SeenHeld EventType = "held"
	SeenFree EventType = "free"
	Acquired EventType = "acquired"
	Ended    EventType = "ended"
)

// Event is one thing that a watcher received.
type Event struct {
	Type       EventType
	Name       string
	Generation int64
	Reason     EndReason
	Received   time.Duration
}

// Tenure is one entry of the service's History, read after every lease has ended.
type Tenure struct {
	Generation int64
	Request    string
	Reason     EndReason
}

// Ledger is what one lease's writes left in MongoDB. Each write adds its request
// id to one document's list, and inserts a row with it in another collection.
type Ledger struct {
	Order, Rows []string
}

// Everything is the Instance of a Disturbance that affects every caller: a fault
// in MongoDB, or a machine too busy to keep time.
const Everything = -1

// Disturbance is a span, recovery included, in which speed is not promised.
type Disturbance struct {
	What     string
	Instance int
	From, To time.Duration
	// Dead says that the instance was killed or frozen at From.
	Dead bool
	// Recovered is the latest that an outage or an election may have ended for the instance,
	// or that it may have started. It is zero if the disturbance was too slight for any of those.
	Recovered time.Duration
}

// History is a whole run.
type History struct {
	Calls []Call
	// Rounds holds each Keeper's RenewBundle calls, in the order of their answers.
	Rounds map[string][]Call
	// Watchers holds each watcher's events. Each watched every name, to the end.
	Watchers     [][]Event
	Tenures      map[string][]Tenure
	Ledgers      map[string]Ledger
	Disturbances []Disturbance
	Stints       []Stint
	// Slack is added to every bound on lateness. No bound on earliness has any.
	Slack time.Duration
	// Drift is the fraction by which an instance's clock may run faster or slower than the recorder's.
	Drift float64
}

// shortest and longest bound how long an instance takes to time a duration.
func (h *History) shortest(d time.Duration) time.Duration {
	return time.Duration(float64(d) / (1 + h.Drift))
}
func (h *History) longest(d time.Duration) time.Duration {
	return time.Duration(float64(d) / (1 - h.Drift))
}

// Verdict is one checker's finding.
type Verdict struct {
	Checker string
	// Cases counts what the checker had to judge: zero means that the run proves nothing about it.
	Cases      int
	Violations []string
}

// Judge runs the checker of every guarantee.
func Judge(history *History) []Verdict {
	return judge(history, []checker{
		{"G1 exclusive", exclusive}, {"G2 rising", rising}, {"G3 fenced", fenced},
		{"G4 idempotent", idempotent}, {"G5 durable", durable}, {"G6 monotonic", monotonic},
		{"G7 prompt", prompt}, {"G8 fair", fair}, {"G9 watch", watched},
		{"G10 isolated", isolated}, {"G11 jobs", jobs}, {"known errors", knownErrors},
	})
}

type checker struct {
	name  string
	check func(*lease, *findings)
}

func judge(history *History, checkers []checker) []Verdict {
	leases := index(history)
	verdicts := make([]Verdict, len(checkers))
	for i, checker := range checkers {
		verdicts[i].Checker = checker.name
		for _, l := range leases {
			checker.check(l, &findings{verdict: &verdicts[i], name: l.name})
		}
	}
	return verdicts
}

// findings collects one checker's cases for one lease.
type findings struct {
	verdict *Verdict
	name    string
}

func (f *findings) require(holds bool, format string, arguments ...any) {
	f.verdict.Cases++
	if !holds {
		f.verdict.Violations = append(f.verdict.Violations, f.name+": "+fmt.Sprintf(format, arguments...))
	}
}
