package store

import (
	"bytes"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/core/lease"
)

var errMalformed = errors.New("a lease's document is malformed")

// reader walks the fields of a document. A value of the wrong type spoils it.
type reader struct {
	rest    []byte
	key     []byte
	value   bsoncore.Value
	spoiled *bool
}

func (r *reader) next() bool {
	if len(r.rest) <= 1 {
		return false
	}
	element, rest, ok := bsoncore.ReadElement(r.rest)
	if r.check(ok); !ok {
		return false
	}
	r.rest, r.key = rest, element.KeyBytes()
	r.value = bsoncore.Value{Type: bsoncore.Type(element[0]), Data: element[len(r.key)+2:]}
	return true
}

func (r *reader) check(ok bool) { *r.spoiled = *r.spoiled || !ok }

func checked[T any](r *reader, read func(bsoncore.Value) (T, bool)) T {
	value, ok := read(r.value)
	r.check(ok)
	return value
}

func (r *reader) text() string            { return checked(r, bsoncore.Value.StringValueOK) }
func (r *reader) number() int64           { return checked(r, bsoncore.Value.AsInt64OK) }
func (r *reader) duration() time.Duration { return time.Duration(r.number()) }
func (r *reader) flag() bool              { return checked(r, bsoncore.Value.BooleanOK) }
func (r *reader) date() time.Time         { return time.UnixMilli(checked(r, bsoncore.Value.DateTimeOK)).UTC() }

func (r *reader) binary() []byte {
	_, data, ok := r.value.BinaryOK()
	r.check(ok)
	return bytes.Clone(data)
}

// inside reads the current value's fields, or its items.
func (r *reader) inside() reader {
	const lengthBytes = 4
	ok := len(r.value.Data) > lengthBytes && (r.value.Type == bsoncore.TypeEmbeddedDocument || r.value.Type == bsoncore.TypeArray)
	if r.check(ok); !ok {
		return reader{}
	}
	return reader{rest: r.value.Data[lengthBytes:], spoiled: r.spoiled}
}

func decodeEach[T any](r *reader, decode func(reader) T) (items []T) {
	for list := r.inside(); list.next(); {
		items = append(items, decode(list.inside()))
	}
	return items
}

func decodeLease(document bson.Raw) (d leaseDocument, err error) {
	var spoiled bool
	whole := reader{value: bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: document}, spoiled: &spoiled}
	for r := whole.inside(); r.next(); {
		switch string(r.key) {
		case "_id":
			d.Name = r.text()
		case "generation":
			d.Generation = r.number()
		case "revision":
			d.Revision = r.number()
		case "renewals":
			d.Renewals = r.number()
		case "stamp":
			d.Stamp = r.number()
		case "phase":
			d.Phase = lease.Phase(r.text())
		case "tenure":
			d.Tenure = decodeTenure(r.inside())
		case "silence":
			d.Silence = decodeSilence(r.inside())
		case "queue":
			d.Queue = decodeEach(&r, decodeWaiter)
		case "disabled":
			d.Disabled = r.flag()
		case "disabled_reason":
			d.DisabledReason = r.text()
		case "bans":
			d.Bans = decodeEach(&r, decodeBan)
		case "fence_open":
			d.FenceOpen = r.flag()
		case "drains":
			d.Drains = r.number()
		case "changed_at":
			d.ChangedAt = r.date()
		case "events":
			d.Events = decodeEach(&r, decodeEvent)
		case "first_event":
			d.FirstEvent = int32(r.number())
		}
	}
	if spoiled {
		return d, errMalformed
	}
	return d, nil
}

func decodeTenure(r reader) (tenure lease.Tenure) {
	for r.next() {
		switch string(r.key) {
		case "generation":
			tenure.Generation = r.number()
		case "holder":
			tenure.Holder = r.text()
		case "value":
			tenure.Value = r.text()
		case "job_key":
			tenure.JobKey = r.text()
		case "principal":
			tenure.Principal = r.text()
		case "peer":
			tenure.Peer = r.text()
		case "ttl":
			tenure.TTL = r.duration()
		case "lock_delay":
			tenure.LockDelay = r.duration()
		case "acquired_at":
			tenure.AcquiredAt = r.date()
		case "renewed_at":
			tenure.RenewedAt = r.date()
		case "end_reason":
			tenure.EndReason = lease.EndReason(r.text())
		case "ended_at":
			tenure.EndedAt = r.date()
		case "ended_by":
			tenure.EndedBy = r.text()
		case "revoke_reason":
			tenure.RevokeReason = r.text()
		case "job_completed":
			tenure.JobCompleted = r.flag()
		}
	}
	return tenure
}

func decodeSilence(r reader) (silence lease.Silence) {
	for r.next() {
		switch string(r.key) {
		case "renewals":
			silence.Renewals = r.number()
		case "duration":
			silence.Duration = r.duration()
		}
	}
	return silence
}

func decodeWaiter(r reader) (waiter lease.Waiter) {
	for r.next() {
		switch string(r.key) {
		case "key":
			waiter.Key = r.text()
		case "digest":
			waiter.Digest = r.binary()
		case "holder":
			waiter.Holder = r.text()
		case "instance":
			waiter.Instance = r.text()
		case "since":
			waiter.Since = r.date()
		case "left_at":
			waiter.LeftAt = r.number()
		}
	}
	return waiter
}

func decodeBan(r reader) (ban lease.Ban) {
	for r.next() {
		switch string(r.key) {
		case "holder":
			ban.Holder = r.text()
		case "reason":
			ban.Reason = r.text()
		case "until":
			ban.Until = r.date()
		}
	}
	return ban
}

func decodeEvent(r reader) (event lease.Event) {
	for r.next() {
		switch string(r.key) {
		case "kind":
			event.Kind = lease.EventKind(r.text())
		case "tenure":
			tenure := decodeTenure(r.inside())
			event.Tenure = &tenure
		case "disabled":
			event.Disabled = r.flag()
		case "disabled_reason":
			event.DisabledReason = r.text()
		}
	}
	return event
}
