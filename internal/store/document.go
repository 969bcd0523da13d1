package store

import (
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
)

// leaseDocument carries the events of the change that wrote it, so that the
// change stream alone tells watchers everything. Looking a document up after an
// event could return a later state, and hide a tenure.
type leaseDocument struct {
	lease.State `bson:",inline"`
	Events      []lease.Event `bson:"events,omitempty"`
	// FirstEvent numbers Events across the transaction, whose writes share a cluster time.
	FirstEvent int32 `bson:"first_event,omitempty"`
}

// encode and decodeLease do what the driver would do by the bson tags, and a test holds
// them to that. Its reflection took over a quarter of an instance's CPU under
// lease commands, and more with a long queue.
func (d *leaseDocument) encode() bson.Raw {
	b := newBuilder(512+len(d.Tenure.Value)+192*len(d.Queue)+384*len(d.Events)).text("_id", d.Name).
		number("generation", d.Generation).number("revision", d.Revision).number("renewals", d.Renewals).
		number("stamp", d.Stamp).text("phase", string(d.Phase))
	b.document("tenure").tenure(&d.Tenure).end()
	if !d.Silence.IsZero() {
		b.document("silence").number("renewals", d.Silence.Renewals).number("duration", int64(d.Silence.Duration)).end()
	}
	encodeEach(b, "queue", d.Queue, func(waiter *lease.Waiter) {
		if b.text("key", waiter.Key); len(waiter.Digest) > 0 {
			b.binary("digest", waiter.Digest)
		}
		b.text("holder", waiter.Holder).text("instance", waiter.Instance).date("since", waiter.Since).someNumber("left_at", waiter.LeftAt)
	})
	b.flag("disabled", d.Disabled).someText("disabled_reason", d.DisabledReason)
	encodeEach(b, "bans", d.Bans, func(ban *lease.Ban) {
		b.text("holder", ban.Holder).someText("reason", ban.Reason).date("until", ban.Until)
	})
	b.flag("fence_open", d.FenceOpen).someNumber("drains", d.Drains).date("changed_at", d.ChangedAt)
	encodeEach(b, "events", d.Events, func(event *lease.Event) {
		if b.text("kind", string(event.Kind)); event.Tenure != nil {
			b.document("tenure").tenure(event.Tenure).end()
		}
		b.flag("disabled", event.Disabled).someText("disabled_reason", event.DisabledReason)
	})
	return b.someNumber("first_event", int64(d.FirstEvent)).done()
}

func (b *builder) tenure(t *lease.Tenure) *builder {
	b.number("generation", t.Generation).text("holder", t.Holder).someText("value", t.Value).someText("job_key", t.JobKey).
		someText("principal", t.Principal).someText("peer", t.Peer).number("ttl", int64(t.TTL)).someNumber("lock_delay", int64(t.LockDelay)).
		date("acquired_at", t.AcquiredAt).date("renewed_at", t.RenewedAt).someText("end_reason", string(t.EndReason))
	if !t.EndedAt.IsZero() {
		b.date("ended_at", t.EndedAt)
	}
	return b.someText("ended_by", t.EndedBy).someText("revoke_reason", t.RevokeReason).flag("job_completed", t.JobCompleted)
}

func encodeEach[T any](b *builder, key string, items []T, fields func(*T)) {
	if len(items) == 0 {
		return
	}
	b.array(key)
	for i := range items {
		b.document(strconv.Itoa(i))
		fields(&items[i])
		b.end()
	}
	b.end()
}
