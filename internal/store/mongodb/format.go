package mongodb

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// This file is the stored format of the service's records. Fields may be added, never
// renamed. One that an older instance does not know is safe only in store.Format2.

// These fields tell this program's writes from an older instance's. In format 2,
// MongoDB refuses the latter: see guards.go.
const (
	// formatField is in every lease, heartbeat and receipt that this program writes.
	formatField = "format"

	// locksField counts the transactions that have locked a fence document.
	locksField    = "locks"
	oldLocksField = "writes"

	// Older instances read these two, so they keep their old names until the switch.
	renewalField    = "last_renewal"
	oldRenewalField = "renewed_at"
	floorField      = "generation_floor"
	oldFloorField   = "floor"
)

const switchingField = "switching"

// meta is the database's own record.
type meta struct {
	Format store.Format `bson:"format"`
	// Switching says that older instances cannot start, but may not be shut out yet.
	Switching bool   `bson:"switching,omitempty"`
	Floor     int64  `bson:"generation_floor,omitempty"`
	OldFloor  *int64 `bson:"floor,omitempty"`
	Epoch     int64  `bson:"epoch"`
}

// floor is the generation at which a new lease starts.
func (m *meta) floor() int64 {
	if m.OldFloor == nil {
		return m.Floor
	}
	return max(m.Floor, *m.OldFloor)
}

// raiseFloor is an update of this record.
func (m *meta) raiseFloor(floor int64) bson.M {
	if m.OldFloor == nil {
		return bson.M{"$max": bson.M{floorField: floor}}
	}
	return bson.M{"$max": bson.M{oldFloorField: floor}}
}

// settled is the format that can be relied on.
func (m *meta) settled() store.Format {
	if m.Switching {
		return store.Format1
	}
	return m.Format
}

// leaseDocument carries the events of the change that wrote it, so that the
// change stream alone tells watchers everything. Looking a document up after an
// event could return a later state, and hide a tenure.
type leaseDocument struct {
	lease.State
	Events []lease.Event
	// FirstEvent numbers Events across the transaction, whose writes share a cluster time.
	FirstEvent int32
	// Format is the one that it is spelled in.
	Format store.Format
}

func (d *leaseDocument) encode(pagedBelow int64) bson.Raw {
	size := 512 + len(d.Tenure.Value) + 192*min(len(d.Queue), maxShortQueue) + 384*len(d.Events)
	out := newBuilder(size)
	leaseFields(&codec{out: out, format: d.Format, pagedBelow: pagedBelow}, d)
	return out.done()
}

func leaseFields(c *codec, d *leaseDocument) {
	stateFields(c, &d.State)
	list(c, "events", &d.Events, eventFields)
	number(c, "first_event", &d.FirstEvent)
	counter(c, formatField, &d.Format)
}

func stateFields(c *codec, s *lease.State) {
	text(c, "_id", &s.Name)
	counter(c, "generation", &s.Generation)
	counter(c, "revision", &s.Revision)
	counter(c, "renewals", &s.Renewals)
	counter(c, "stamp", &s.Stamp)
	text(c, "phase", &s.Phase)
	nested(c, "tenure", &s.Tenure, tenureFields)
	if c.out == nil || s.Silence != (lease.Silence{}) {
		nested(c, "silence", &s.Silence, silenceFields)
	}
	text(c, "bundle", &s.Bundle)
	queueFields(c, &s.Queue)
	number(c, "seats", &s.Seats)
	flag(c, "disabled", &s.Disabled)
	text(c, "disabled_reason", &s.DisabledReason)
	list(c, "bans", &s.Bans, banFields)
	optional(c, "schedule", &s.Schedule, scheduleFields)
	flag(c, "fence_open", &s.FenceOpen)
	number(c, "drains", &s.Drains)
	date(c, "changed_at", &s.ChangedAt)
}

// renewalPath is the one field, besides renewals, that a plain renewal changes.
func renewalPath(format store.Format) string {
	if format == store.Format2 {
		return "tenure." + renewalField
	}
	return "tenure." + oldRenewalField
}

// tenureFields are also those of the history.
func tenureFields(c *codec, t *lease.Tenure) {
	counter(c, "generation", &t.Generation)
	text(c, "holder", &t.Holder)
	text(c, "value", &t.Value)
	text(c, "job_key", &t.JobKey)
	text(c, "principal", &t.Principal)
	text(c, "peer", &t.Peer)
	number(c, "ttl", &t.TTL)
	number(c, "lock_delay", &t.LockDelay)
	date(c, "acquired_at", &t.AcquiredAt)
	if c.out == nil || c.format == store.Format2 {
		date(c, renewalField, &t.RenewedAt)
	}
	if c.out == nil || c.format != store.Format2 {
		date(c, oldRenewalField, &t.RenewedAt)
	}
	optional(c, "slot", &t.Slot, slotFields)
	number(c, "try", &t.Try)
	number(c, "seat", &t.Seat)
	optional(c, "handover", &t.StopRequest, stopRequestFields)
	optional(c, "bounds", &t.Bounds, boundsFields)
	text(c, "end_reason", &t.EndReason)
	date(c, "ended_at", &t.EndedAt)
	text(c, "ended_by", &t.EndedBy)
	text(c, "revoke_reason", &t.RevokeReason)
	flag(c, "job_completed", &t.JobCompleted)
	flag(c, "overran", &t.Overran)
	optional(c, "outcome", &t.Report, reportFields)
}

func boundsFields(c *codec, b *lease.Bounds) {
	number(c, "at_least", &b.AtLeast)
	number(c, "at_most", &b.AtMost)
	number(c, "number", &b.Number)
	date(c, "set_at", &b.SetAt)
	number(c, "counted", &b.Counted)
	number(c, "term", &b.Term)
	number(c, "cover", &b.Cover)
	flag(c, "waived", &b.Waived)
}

func stopRequestFields(c *codec, r *lease.StopRequest) {
	counter(c, "generation", &r.Generation)
	counter(c, "number", &r.Number)
	text(c, "to", &r.To)
	text(c, "key", &r.Key)
	number(c, "notice", &r.Notice)
	number(c, "grace", &r.Grace)
	text(c, "reason", &r.Reason)
	text(c, "by", &r.By)
	date(c, "at", &r.At)
}

func reportFields(c *codec, r *lease.Report) {
	text(c, "kind", &r.Kind)
	number(c, "exit_status", &r.ExitStatus)
	text(c, "signal", &r.Signal)
	text(c, "error", &r.Error)
}

func slotFields(c *codec, s *lease.Slot) {
	date(c, "time", &s.Time)
	date(c, "next", &s.Next)
	text(c, "schedule", &s.Schedule)
	number(c, "slack", &s.Slack)
	number(c, "max_tries", &s.MaxTries)
	number(c, "backoff", &s.Backoff)
}

// dueAtPath is in every lease that has a schedule, and in no other.
const dueAtPath = "schedule.due_at"

func scheduleFields(c *codec, s *lease.Schedule) {
	nested(c, "latest", &s.Latest, slotFields)
	date(c, "completed", &s.Completed)
	date(c, "due_at", &s.DueAt)
	list(c, "open", &s.Open, openSlotFields)
	optional(c, "last_success", &s.LastSuccess, jobFields)
	optional(c, "last_try", &s.LastTry, tenureFields)
}

func openSlotFields(c *codec, o *lease.OpenSlot) {
	text(c, "job_key", &o.JobKey)
	date(c, "time", &o.Time)
	date(c, "next", &o.Next)
	number(c, "tries", &o.Tries)
	date(c, "retry_at", &o.RetryAt)
}

// actionFields are safe in either format: an older instance never reads an action's _id.
func actionFields(c *codec, a *lease.Action) {
	counter(c, "generation", &a.Generation)
	counter(c, "number", &a.Number)
	text(c, "kind", &a.Kind)
	date(c, "at", &a.At)
	text(c, "by", &a.By)
	text(c, "reason", &a.Reason)
	text(c, "holder", &a.Holder)
	date(c, "until", &a.Until)
	text(c, "job_key", &a.JobKey)
}

func silenceFields(c *codec, s *lease.Silence) {
	counter(c, "renewals", &s.Renewals)
	counter(c, "duration", &s.Duration)
}

func queueFields(c *codec, queue *[]lease.Waiter) {
	items := queueItems(*queue, c.pagedBelow)
	list(c, "queue", &items, queueItemFields)
	if c.out == nil {
		expanded, ok := expand(items)
		*queue = expanded
		c.spoiled = c.spoiled || !ok
	}
}

func queueItemFields(c *codec, item *queueItem) {
	waiterFields(c, &item.Waiter)
	number(c, "run", &item.Run)
}

func pageFields(c *codec, p *page) { list(c, "places", &p.Places, waiterFields) }

func waiterFields(c *codec, w *lease.Waiter) {
	text(c, "key", &w.Key)
	binary(c, "digest", &w.Digest)
	text(c, "holder", &w.Holder)
	text(c, "instance", &w.Instance)
	date(c, "since", &w.Since)
	number(c, "left_at", &w.LeftAt)
	number(c, "rank", &w.Rank)
}

func banFields(c *codec, b *lease.Ban) {
	text(c, "holder", &b.Holder)
	text(c, "reason", &b.Reason)
	date(c, "until", &b.Until)
}

func eventFields(c *codec, e *lease.Event) {
	text(c, "kind", &e.Kind)
	optional(c, "tenure", &e.Tenure, tenureFields)
	flag(c, "disabled", &e.Disabled)
	text(c, "disabled_reason", &e.DisabledReason)
}

func jobFields(c *codec, j *lease.Job) {
	text(c, "job_key", &j.Key)
	text(c, "holder", &j.Holder)
	counter(c, "generation", &j.Generation)
	date(c, "completed_at", &j.CompletedAt)
}

// receiptFields leave out the name and the request id, which make up the _id.
func receiptFields(c *codec, r *store.Receipt) {
	binary(c, "digest", &r.Digest)
	number(c, "generation", &r.Generation)
	number(c, "seat", &r.Seat)
	binary(c, "response", &r.Response)
	// An Acquire's refusal is stored as its facts, and a write's as its caller was told.
	ofWrite := r.Refusal != nil && r.Refusal.Message != ""
	if c.out == nil || !ofWrite {
		optional(c, "refusal", &r.Refusal, refusalFields)
	}
	if c.out == nil || ofWrite {
		optional(c, "rejection", &r.Refusal, writeRefusalFields)
	}
}

func refusalFields(c *codec, r *lease.Refusal) {
	text(c, "cause", &r.Cause)
	text(c, "holder", &r.Holder)
	number(c, "generation", &r.Generation)
	number(c, "highest", &r.Highest)
	text(c, "end_reason", &r.EndReason)
	text(c, "reason", &r.Reason)
	date(c, "at", &r.At)
	number(c, "time_left", &r.TimeLeft)
	number(c, "waiters", &r.Waiters)
	number(c, "tries", &r.Tries)
	number(c, "seats", &r.Seats)
	flag(c, "reserved", &r.Reserved)
}

func writeRefusalFields(c *codec, r *lease.Refusal) {
	reason := strings.ToUpper(string(r.Cause))
	text(c, "reason", &reason)
	if c.out == nil {
		r.Cause = lease.Cause(strings.ToLower(reason))
	}
	text(c, "message", &r.Message)
	texts(c, "details", &r.Details)
}
