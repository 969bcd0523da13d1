package server

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	metric "go.opentelemetry.io/otel/metric/noop"
	trace "go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

var recordFixture = flag.String("record-fixture", "", "write a fixture of today's stored format to this file in testdata")

// fixture is a service's database as a release left it.
type fixture struct {
	RecordedAt  bson.DateTime       `bson:"recorded_at"`
	Collections map[string][]bson.D `bson:"collections"`
}

// These requests are in the fixtures' receipts, so they must stay as they are.
var (
	storedGrant = &leasedv1.AcquireRequest{
		Name: "held", Holder: "worker", RequestId: "grant", Ttl: seconds(3600), LockDelay: seconds(5), Value: "address", JobKey: "june",
	}
	storedRefusal = &leasedv1.AcquireRequest{Name: "held", Holder: "late", RequestId: "refusal"}
	storedWaiter  = &leasedv1.AcquireRequest{Name: "held", Holder: "standby", RequestId: "waiter", Wait: seconds(60)}
)

func storedWrite(requestID string) *leasedv1.FencedWriteRequest {
	return &leasedv1.FencedWriteRequest{Name: "held", Generation: 2, RequestId: requestID, Operations: []*leasedv1.Operation{{
		Database: "fixture_bank", Collection: "payments", Kind: &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: jsonDocument(`{"_id": 7}`)}},
	}}}
}

func storedSlot() *leasedv1.AcquireRequest {
	request := hourly("scheduled", hoursAgo(0), 0)
	request.Slot.MaxTries = 1
	return request
}

func record(t *testing.T, path string) {
	n := newSite(t).start()
	succeed := func(_ any, err error) { t.Helper(); mustSucceed(t, err) }
	n.grant(&leasedv1.AcquireRequest{Name: "held", Holder: "earlier", JobKey: "may"})
	succeed(n.Release(n.ctx, &leasedv1.ReleaseRequest{Name: "held", Generation: 1, CompleteJob: true}))
	mustSucceed(t, n.renew(n.grant(storedGrant)))
	succeed(n.FencedWrite(n.ctx, storedWrite("write")))
	_, err := n.FencedWrite(n.ctx, storedWrite("duplicate"))
	wantDetails(t, err, wire.DuplicateKey)
	_, err = n.Acquire(n.ctx, storedRefusal)
	wantDetails(t, err, wire.LeaseHeld)
	n.queue(n.ctx, storedWaiter)
	n.awaitQueue("held", "standby")
	n.hold("revoked")
	succeed(n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "revoked", Reason: "stuck", Ban: seconds(86400)}))
	succeed(n.Disable(n.ctx, &leasedv1.DisableRequest{Name: "disabled", Reason: "audit"}))
	n.finish(n.grant(hourly("scheduled", hoursAgo(0), -1)), workDone())
	n.finish(n.grant(storedSlot()), workFailed(7))
	succeed(n.AcquireSeat(n.ctx, &leasedv1.AcquireSeatRequest{Acquire: &leasedv1.AcquireRequest{Name: "seated", Ttl: seconds(3600)}, Seats: 2}))
	n.grant(&leasedv1.AcquireRequest{Name: "handed", Holder: "old", Ttl: seconds(3600)})
	n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "handed", Holder: "new", RequestId: "chosen", Wait: seconds(60)})
	n.awaitQueue("handed", "new")
	succeed(n.Handover(n.ctx, &leasedv1.HandoverRequest{Name: "handed", To: "new", Grace: seconds(3600), Reason: "move"}))
	bounded := boundedRequest(60, 3600)
	bounded.Acquire.Name = "bounded"
	reserved := n.holdBounded(bounded)
	succeed(n.extend(reserved, 3600, 7200))
	n.release(reserved)
	bundleOf(3600, n.grant(&leasedv1.AcquireRequest{Name: "bundled", Ttl: seconds(3600)})).renew(n)
	n.release(n.hold("purged"))
	n.purge("purged", 0)
	mustSucceed(t, n.running.stop())

	recorded := fixture{RecordedAt: bson.NewDateTimeFromTime(time.Now()), Collections: map[string][]bson.D{}}
	names, err := n.own.ListCollectionNames(n.ctx, bson.M{})
	mustSucceed(t, err)
	for _, name := range names {
		cursor, err := n.own.Collection(name).Find(n.ctx, bson.M{})
		mustSucceed(t, err)
		var documents []bson.D
		mustSucceed(t, cursor.All(n.ctx, &documents))
		recorded.Collections[name] = documents
	}
	text, err := bson.MarshalExtJSONIndent(recorded, true, false, "", " ")
	mustSucceed(t, err)
	mustSucceed(t, os.WriteFile(path, append(text, '\n'), 0o644))
}

// shiftDates makes a document as young as it was when recorded, so that no TTL index clears it.
func shiftDates(value any, by bson.DateTime) any {
	switch value := value.(type) {
	case bson.DateTime:
		return value + by
	case bson.D:
		for i := range value {
			value[i].Value = shiftDates(value[i].Value, by)
		}
	case bson.A:
		for i := range value {
			value[i] = shiftDates(value[i], by)
		}
	}
	return value
}

func (s *site) load(path string) {
	text, err := os.ReadFile(path)
	mustSucceed(s.t, err)
	var recorded fixture
	mustSucceed(s.t, bson.UnmarshalExtJSON(text, true, &recorded))
	for name, documents := range recorded.Collections {
		for _, document := range documents {
			_, err := s.own.Collection(name).InsertOne(s.ctx, shiftDates(document, bson.NewDateTimeFromTime(time.Now())-recorded.RecordedAt))
			mustSucceed(s.t, err)
		}
	}
}

// TestEveryReleasedFormatOpens must pass on a released format's fixture as it is. Until its
// release, the newest is written again whenever record has gained something to store:
//
//	go test ./server -run TestEveryReleasedFormatOpens -record-fixture format-2.json
func TestEveryReleasedFormatOpens(t *testing.T) {
	t.Parallel()
	if *recordFixture != "" {
		record(t, filepath.Join("testdata", *recordFixture))
	}
	paths, err := filepath.Glob("testdata/format-*.json")
	if len(paths) == 0 {
		t.Fatalf("no fixture: %v", err)
	}
	for _, path := range paths {
		s := newSite(t)
		s.load(path)
		n := s.start()
		checkStoredAnswers(t, n)
		checkStoredLeases(t, n)
	}
}

func TestFormat2KeepsAScheduledJob(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-2.json")
	n := s.start()
	wantDetails(t, n.trySlot(storedSlot()), wire.SlotExhausted)
	wantDetails(t, n.trySlot(hourly("scheduled", hoursAgo(0), -3)), wire.SlotSuperseded)
	job := n.state("scheduled").GetJob()
	wantEqual(t, "the job",
		fmt.Sprintln(job.GetSlot().GetSchedule(), job.GetLastSuccess().GetJobKey(), job.GetLastTry().GetOutcome().GetExitStatus(), job.GetOverdue()),
		"@hourly hour-1 7 false\n")
	wantEqual(t, "the actions", n.story("disabled", 0), "DISABLE :audit")
}

func TestFormat2KeepsSeatsAHandoverBoundsAndABundle(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-2.json")
	n := s.start()
	wantEqual(t, "the number of seats", n.state("seated").GetSeats(), 2)
	wantEqual(t, "the seat", n.state("seated#seat-1").GetLease().GetSeat(), 1)
	asked := n.state("handed").GetLease().GetHandover()
	wantEqual(t, "the handover", fmt.Sprintln(asked.GetTo(), asked.GetGrace().AsDuration(), asked.GetReason()), "new 1h0m0s move\n")
	reserved := n.state("bounded")
	bounds := reserved.GetPrevious().GetLease().GetBounds()
	wantEqual(t, "the bounds", fmt.Sprintln(bounds.GetAtLeast().AsDuration(), bounds.GetAtMost().AsDuration()), "1h0m0s 2h0m0s\n")
	_, err := n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "bounded"})
	wantDetails(t, err, wire.LeaseHeld)

	stored := bundleOf(3600, n.state("bundled").GetLease())
	stored.id = strings.TrimPrefix(s.storedBundle("bundled"), lease.BundleMark)
	id, before := stored.id, s.document("bundled").String()
	wantEqual(t, "the bundle", stored.renew(n).GetBundle(), id)
	wantEqual(t, "its tenure after a renewal", s.document("bundled").String(), before)
}

func (s *site) upgrade() (bool, error) {
	recorder, err := telemetry.New(metric.NewMeterProvider(), trace.NewTracerProvider(), slog.New(slog.DiscardHandler))
	mustSucceed(s.t, err)
	return mongodb.Upgrade(s.ctx, mongodb.Config{URI: testbed.Mongo(s.t), Database: s.own.Name(), Telemetry: recorder})
}

func TestFormat1IsWholeAfterTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	for _, want := range []bool{true, false} {
		switched, err := s.upgrade()
		mustSucceed(t, err)
		wantEqual(t, "whether there was anything to do", switched, want)
	}
	n := s.start()
	checkStoredAnswers(t, n)
	checkStoredLeases(t, n)
}

func TestATenureKeepsItsLeaseAndItsFenceAcrossTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	live := n.hold("live")
	n.mustWrite(live, n.increment("live"))
	mustSucceed(t, n.renew(live))
	before := n.state("live").GetLease()

	_, err := s.upgrade()
	mustSucceed(t, err)
	testbed.Eventually(t, "the instance to notice", func() bool { return strings.Contains(n.running.log.String(), "has been switched") })
	if after := n.state("live").GetLease(); !proto.Equal(before, after) {
		t.Errorf("the switch made %v of %v", after, before)
	}
	mustSucceed(t, n.renew(live))
	n.mustWrite(live, n.increment("live"))
	n.release(live)
	_, err = n.write(live, "", n.increment("live"))
	wantDetails(t, err, wire.StaleGeneration)
}

func checkStoredAnswers(t *testing.T, n *node) {
	held := n.grant(storedGrant)
	wantEqual(t, "the replayed grant",
		fmt.Sprintln(held.GetGeneration(), held.GetHolder(), held.GetValue(), held.GetJobKey(), held.GetTtl().AsDuration(), held.GetLockDelay().AsDuration()),
		"2 worker address june 1h0m0s 5s\n")
	_, err := n.Acquire(n.ctx, storedRefusal)
	wantDetails(t, err, wire.LeaseHeld, "holder", "worker", "waiters", 0)
	written, err := n.FencedWrite(n.ctx, storedWrite("write"))
	mustSucceed(t, err)
	wantEqual(t, "the replayed write", written.GetResults()[0].GetId().GetJson(), `{"_id":{"$numberInt":"7"}}`)
	_, err = n.FencedWrite(n.ctx, storedWrite("duplicate"))
	wantDetails(t, err, wire.DuplicateKey, "operation", 0)
	_, err = n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "held", JobKey: "may"})
	wantDetails(t, err, wire.JobCompleted, "holder", "earlier", "generation", 1)
}

func checkStoredLeases(t *testing.T, n *node) {
	held := n.state("held").GetLease()
	mustSucceed(t, n.renew(held))
	n.mustWrite(held, n.increment("total"))
	n.awaitQueue("held", "standby")
	standby := n.queue(n.ctx, storedWaiter)
	n.release(held)
	mustSucceed(t, (<-standby).err)
	wantEqual(t, "fences after the stored tenure", n.stored("fences", bson.M{}), 0)

	history, err := n.History(n.ctx, &leasedv1.HistoryRequest{Name: "held"})
	mustSucceed(t, err)
	if past := history.GetTenures(); len(past) != 2 || !past[1].GetJobCompleted() || past[1].GetLease().GetHolder() != "earlier" {
		t.Errorf("the history is %v", past)
	}
	if revoked := n.state("revoked"); revoked.GetPrevious().GetRevokeReason() != "stuck" || revoked.GetTimeLeft() == nil {
		t.Errorf("the revoked lease is %v", revoked)
	}
	_, err = n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "revoked", Holder: "holder"})
	wantDetails(t, err, wire.HolderBanned, "reason", "stuck")
	wantEqual(t, "why a lease is disabled", n.state("disabled").GetDisabledReason(), "audit")
	wantEqual(t, "the generation after the purge", n.hold("purged").GetGeneration(), 3)
}
