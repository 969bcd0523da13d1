package server

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// seatRequest tries once for a seat of "export". Its holder is its request id too.
func seatRequest(holder string, seats int32) *leasedv1.AcquireSeatRequest {
	return &leasedv1.AcquireSeatRequest{
		Seats: seats, Acquire: &leasedv1.AcquireRequest{Name: "export", Holder: holder, RequestId: holder, Ttl: seconds(600), Value: "address"},
	}
}

func (n *node) trySeat(holder string, seats int32) error {
	_, err := n.AcquireSeat(n.ctx, seatRequest(holder, seats))
	return err
}

func (n *node) sit(holder string, seats int32) *leasedv1.Lease {
	n.t.Helper()
	granted, err := n.AcquireSeat(n.ctx, seatRequest(holder, seats))
	mustSucceed(n.t, err)
	return granted.GetLease()
}

func (n *node) queueForSeat(holder string, seats int32) <-chan acquired {
	request := seatRequest(holder, seats)
	request.Acquire.Wait = seconds(60)
	result := make(chan acquired, 1)
	go func() {
		granted, err := n.AcquireSeat(n.ctx, request)
		result <- acquired{lease: granted.GetLease(), err: err}
	}()
	return result
}

func wantSeat(t *testing.T, waiting <-chan acquired, seat int32, generation int64) *leasedv1.Lease {
	t.Helper()
	result := <-waiting
	mustSucceed(t, result.err)
	held := result.lease
	wantEqual(t, "the grant", fmt.Sprint(held.GetName(), held.GetSeat(), held.GetGeneration()), fmt.Sprint(lease.SeatName("export", seat), seat, generation))
	return held
}

func TestSeatsServeOneQueueAcrossInstances(t *testing.T) {
	one := alone(t)
	two := one.start()
	first := one.sit("a", 2)
	second := two.sit("b", 2)
	wantDetails(t, one.trySeat("late", 2), wire.LeaseHeld, "seats", 2)
	holders := []string{"c", "d", "e", "f"}
	var waiting []<-chan acquired
	for i, holder := range holders {
		waiting = append(waiting, []*node{one, two}[i%2].queueForSeat(holder, 2))
		one.awaitQueue("export", holders[:i+1]...)
	}

	state := two.state("export")
	if seats := state.GetSeatStates(); state.GetSeats() != 2 || state.GetLease() != nil || len(seats) != 2 ||
		seats[1].GetLease().GetHolder() != "b" || seats[1].GetLease().GetValue() != "" || seats[1].GetTimeLeft() == nil {
		t.Errorf("the state is %v", state)
	}
	wantEqual(t, "a seat's own value", one.state(first.GetName()).GetLease().GetValue(), "address")
	one.mustWrite(first, one.increment("seats"))
	one.release(second)
	third := wantSeat(t, waiting[0], 2, 2)
	one.release(first)
	fourth := wantSeat(t, waiting[1], 1, 2)
	one.awaitQueue("export", "e", "f")
	_, err := one.write(first, "", one.increment("seats"))
	wantDetails(t, err, wire.StaleGeneration)
	two.release(third)
	wantSeat(t, waiting[2], 2, 3)
	two.release(fourth)
	wantSeat(t, waiting[3], 1, 3)

	wantEqual(t, "a replay's seat", one.sit("e", 2).GetName(), "export#seat-2")
	wantDetails(t, two.trySeat("b", 2), wire.LeaseLost, "end_reason", "RELEASED")
	wantDetails(t, two.trySeat("e", 3), wire.RequestIDReused)
	history, err := one.History(one.ctx, &leasedv1.HistoryRequest{Name: "export#seat-2"})
	mustSucceed(t, err)
	if past := history.GetTenures(); len(past) != 2 || past[0].GetLease().GetHolder() != "c" || past[0].GetLease().GetSeat() != 2 {
		t.Errorf("the seat's history is %v", past)
	}
}

func TestADeadHoldersSeatGoesToTheFirstWaiter(t *testing.T) {
	one := alone(t)
	two := one.start()
	one.sit("a", 2)
	dying := seatRequest("b", 2)
	dying.Acquire.Ttl = seconds(0.5)
	_, err := one.AcquireSeat(one.ctx, dying)
	mustSucceed(t, err)
	wantSeat(t, two.queueForSeat("c", 2), 2, 2)
}

func TestTheNumberOfSeatsChangesOnlyWhileIdle(t *testing.T) {
	one := alone(t)
	two := one.start()
	plainly := func(name string) error {
		_, err := two.Acquire(two.ctx, &leasedv1.AcquireRequest{Name: name, Wait: seconds(60)})
		return err
	}
	plain := one.hold("export")
	wantDetails(t, two.trySeat("a", 3), wire.SeatsDiffer, "seats", 1)
	one.release(plain)
	lookalike := one.hold("export#seat-1")
	seat := two.sit("b", 3)
	wantEqual(t, "the seat beside a plain lease", seat.GetName(), "export#seat-2")
	one.release(lookalike)

	wantDetails(t, one.trySeat("c", 2), wire.SeatsDiffer, "seats", 3)
	for _, name := range []string{"export", "export#seat-1", "export#seat-4"} {
		wantDetails(t, plainly(name), wire.SeatsDiffer, "seats", 3)
	}
	wantEqual(t, "leases purged while a seat is held", one.purge("export", 0), 1)
	wantDetails(t, one.trySeat("d", 2), wire.SeatsDiffer, "seats", 3)
	one.release(seat)
	again := one.sit("e", 2)
	if again.GetName() != lookalike.GetName() || again.GetGeneration() <= lookalike.GetGeneration() {
		t.Errorf("after %v and a purge comes %v", lookalike, again)
	}
	one.release(again)
	mustSucceed(t, plainly("export"))
	mustSucceed(t, plainly("export#seat-1"))
	wantEqual(t, "seats", one.state("export").GetSeats(), 0)
}

func TestOperatorsActOnANameOrOnOneSeat(t *testing.T) {
	one := alone(t)
	two := one.start()
	succeed := func(_ any, err error) { t.Helper(); mustSucceed(t, err) }
	succeed(one.Disable(one.ctx, &leasedv1.DisableRequest{Name: "export#seat-1"}))
	held := two.sit("a", 2)
	wantEqual(t, "the seat after a disabled one", held.GetSeat(), 2)
	waiting := two.queueForSeat("b", 2)
	one.awaitQueue("export", "b")
	succeed(one.Enable(one.ctx, &leasedv1.EnableRequest{Name: "export#seat-1"}))
	one.release(wantSeat(t, waiting, 1, 1))

	_, err := one.Revoke(one.ctx, &leasedv1.RevokeRequest{Name: "export"})
	wantDetails(t, err, wire.FieldInvalid, "field", "name")
	one.mustWrite(held, one.increment("seats"))
	succeed(one.Revoke(one.ctx, &leasedv1.RevokeRequest{Name: held.GetName(), Ban: seconds(600), Force: true}))
	banned := seatRequest("a", 2)
	banned.Acquire.RequestId = ""
	_, err = two.AcquireSeat(two.ctx, banned)
	wantDetails(t, err, wire.HolderBanned)
	succeed(one.Disable(one.ctx, &leasedv1.DisableRequest{Name: "export"}))
	wantDetails(t, two.trySeat("c", 2), wire.LeaseDisabled)
	succeed(one.Enable(one.ctx, &leasedv1.EnableRequest{Name: "export"}))
	succeed(two.AcquireSeat(two.ctx, banned))
}

func TestASeatIsHandedOver(t *testing.T) {
	one := alone(t)
	two := one.start()
	one.sit("a", 2)
	asked := one.sit("b", 2)
	one.queueForSeat("c", 2)
	one.awaitQueue("export", "c")
	chosen := two.queueForSeat("d", 2)
	one.awaitQueue("export", "c", "d")
	_, err := one.Handover(one.ctx, &leasedv1.HandoverRequest{Name: "export", To: "d"})
	wantDetails(t, err, wire.FieldInvalid, "field", "name")
	_, err = one.Handover(one.ctx, &leasedv1.HandoverRequest{Name: asked.GetName(), To: "d"})
	mustSucceed(t, err)
	renewed, err := two.Renew(two.ctx, &leasedv1.RenewRequest{Name: asked.GetName(), Generation: 1})
	mustSucceed(t, err)
	wantEqual(t, "whom the holder makes way for", renewed.GetLease().GetHandover().GetTo(), "d")
	one.release(asked)
	wantSeat(t, chosen, 2, 2)
	one.awaitQueue("export", "c")
}

func TestAWatchOfANameGivesItsSeats(t *testing.T) {
	n := alone(t)
	n.hold("export#seat-7")
	n.hold("export#seat-x")
	first := n.sit("a", 2)
	w := n.watch(&leasedv1.WatchRequest{Name: "export"})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT export", "SNAPSHOT export#seat-1 1 address", "SNAPSHOT_END")
	cursor := w.cursor
	n.release(&leasedv1.Lease{Name: "export#seat-7", Generation: 1})
	n.sit("b", 2)
	n.release(first)
	for _, w := range []*watching{w, n.start().watch(&leasedv1.WatchRequest{Name: "export", Cursor: cursor})} {
		w.expect("ACQUIRED export#seat-2 1 address", "ENDED export#seat-1 1 END_REASON_RELEASED")
	}
}

func TestTheRulesOfANameCoverItsSeats(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	team := newAccount("team", "export", "read, hold, write, admin")
	other := newAccount("other", "export#seat-x", "read, hold, write, admin")
	api := launch(t, Config{
		Database: s.own.Name(), AuthFile: authFileOf(t, team, other), GatewayListen: testbed.FreeAddress(t),
		AllowWrite: []string{"export=" + s.data.Name() + ".rows"},
	}).dial(t, nil)
	ctx := team.context(t)
	api.take(other.context(t), t, "export#seat-x", "other")
	_, err := api.AcquireSeat(other.context(t), seatRequest("a", 2))
	wantDetails(t, err, wire.NotAllowed)
	granted, err := api.AcquireSeat(ctx, seatRequest("a", 2))
	mustSucceed(t, err)
	name := granted.GetLease().GetName()

	_, err = api.FencedWrite(ctx, insertInto(name, 1, s.data.Name(), "rows"))
	mustSucceed(t, err)
	_, err = api.FencedWrite(ctx, insertInto(name, 1, s.data.Name(), "secrets"))
	if err == nil || !strings.Contains(err.Error(), `--allow-write "export=`) {
		t.Errorf("a write outside the policy: %v", err)
	}
	_, err = api.Get(other.context(t), &leasedv1.GetRequest{Name: name})
	wantDetails(t, err, wire.NotAllowed)
	for prefix, want := range map[string]string{"": "export export#seat-1 ", "export#": "export#seat-1 "} {
		listed, err := api.List(ctx, &leasedv1.ListRequest{Prefix: prefix})
		mustSucceed(t, err)
		names := ""
		for _, state := range listed.GetStates() {
			names += state.GetName() + " "
		}
		wantEqual(t, "the list under "+prefix, names, want)
	}

	uri, err := api.FencedURI(ctx, &leasedv1.FencedURIRequest{Name: name, Generation: 1})
	mustSucceed(t, err)
	fenced := connectTo(t, uri.GetUri()).Database(s.data.Name())
	insert := func(collection string) error {
		_, err := fenced.Collection(collection).InsertOne(context.Background(), bson.M{})
		return err
	}
	mustSucceed(t, insert("rows"))
	mustSucceed(t, fenced.Collection("rows").FindOne(s.ctx, bson.M{}).Err())
	if insert("secrets") == nil {
		t.Error("the gateway wrote outside the policy")
	}
	_, err = api.Release(ctx, &leasedv1.ReleaseRequest{Name: name, Generation: 1})
	mustSucceed(t, err)
	if insert("rows") == nil {
		t.Error("the gateway wrote after the seat's release")
	}
	purged, err := api.Purge(ctx, &leasedv1.PurgeRequest{Idle: seconds(0)})
	mustSucceed(t, err)
	wantEqual(t, "purged leases", purged.GetPurged(), 2)
}

func TestBadSeatRequestsNameTheirField(t *testing.T) {
	n := alone(t)
	for _, bad := range []struct {
		field string
		spoil func(*leasedv1.AcquireSeatRequest)
	}{
		{"seats", func(r *leasedv1.AcquireSeatRequest) { r.Seats = 1 }},
		{"seats", func(r *leasedv1.AcquireSeatRequest) { r.Seats = wire.MaxSeats + 1 }},
		{"name", func(r *leasedv1.AcquireSeatRequest) { r.Acquire = nil }},
		{"name", func(r *leasedv1.AcquireSeatRequest) { r.Acquire.Name = strings.Repeat("n", 247) }},
		{"name", func(r *leasedv1.AcquireSeatRequest) { r.Acquire.Name = "export#seat-1" }},
		{"job_key", func(r *leasedv1.AcquireSeatRequest) { r.Acquire.JobKey = "june" }},
		{"slot", func(r *leasedv1.AcquireSeatRequest) { r.Acquire.Slot = &leasedv1.Slot{} }},
		{"nonce", func(r *leasedv1.AcquireSeatRequest) { r.Acquire.Nonce = "x" }},
	} {
		request := seatRequest("a", 2)
		bad.spoil(request)
		_, err := n.AcquireSeat(n.ctx, request)
		wantDetails(t, err, wire.FieldInvalid, "field", bad.field)
	}
}

// The clients cannot import the rules, so each has its own spelling.
func TestTheClientsAndTheRulesAgreeOnSeatNames(t *testing.T) {
	for name, want := range map[string]int{
		"a#seat-1": 1, "a#seat-1000": 1000, "a#seat-2#seat-3": 3,
		"a": 0, "#seat-1": 0, "a#seat-": 0, "a#seat-0": 0, "a#seat-01": 0, "a#seat-+1": 0, "a#seat-1001": 0, "a#seat-4294967297": 0,
	} {
		owner, seat := wire.SplitSeat(name)
		sameOwner, sameSeat := lease.SplitSeat(name)
		if seat != want || owner != sameOwner || seat != int(sameSeat) || (owner == name) != (want == 0) {
			t.Errorf("%q is seat %d of %q and seat %d of %q, want seat %d", name, seat, owner, sameSeat, sameOwner, want)
		}
	}
}

func TestSeatsWaitForTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	wantDetails(t, n.trySeat("a", 2), wire.UpgradeNeeded)
	_, err := s.upgrade()
	mustSucceed(t, err)
	testbed.Eventually(t, "the instance to notice", func() bool { return n.trySeat("a", 2) == nil })
}

func TestAThousandSeats(t *testing.T) {
	n := alone(t)
	// On a loaded machine a call may be told to try again.
	persist := func(call func() error) error {
		for {
			if err := call(); wire.ReasonOf(err) != wire.StoreUnavailable {
				return err
			}
		}
	}
	var callers sync.WaitGroup
	for i := range wire.MaxSeats {
		callers.Go(func() {
			if err := persist(func() error { return n.trySeat(fmt.Sprint("host", i), wire.MaxSeats) }); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	wantDetails(t, persist(func() error { return n.trySeat("late", wire.MaxSeats) }), wire.LeaseHeld, "seats", wire.MaxSeats)
	holders := map[string]bool{}
	for _, seat := range n.state("export").GetSeatStates() {
		holders[seat.GetLease().GetHolder()] = true
	}
	wantEqual(t, "holders", len(holders), wire.MaxSeats)
	waiting := n.start().queueForSeat("next", wire.MaxSeats)
	n.awaitQueue("export", "next")
	n.release(&leasedv1.Lease{Name: "export#seat-777", Generation: 1})
	wantSeat(t, waiting, 777, 2)
}
