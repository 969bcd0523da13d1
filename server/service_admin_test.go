package server

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func (n *node) purge(prefix string, idle float64) int64 {
	n.t.Helper()
	purged, err := n.Purge(n.ctx, &leasedv1.PurgeRequest{Prefix: prefix, Idle: seconds(idle)})
	mustSucceed(n.t, err)
	return purged.GetPurged()
}

func TestARevokeHoldsTheSuccessorUntilTheHolderStops(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	banned := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "holder"})
	n.awaitQueue("job", "holder")
	successor := n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job", Holder: "next"})
	n.awaitQueue("job", "holder", "next")

	revoked, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job", Reason: "stuck", Ban: seconds(3600)})
	mustSucceed(t, err)
	wantEqual(t, "the recorded reason", revoked.GetRevoked().GetRevokeReason(), "stuck")
	wantDetails(t, (<-banned).err, wire.HolderBanned, "reason", "stuck")
	checked, err := n.Check(n.ctx, &leasedv1.CheckRequest{Name: "job", Generation: held.GetGeneration()})
	if err != nil || checked.GetCurrent() || checked.GetEndReason() != leasedv1.EndReason_END_REASON_REVOKED {
		t.Errorf("check says %v, %v", checked, err)
	}
	if state := n.state("job"); state.GetLease() != nil || state.GetTimeLeft().AsDuration() <= 0 {
		t.Errorf("the successor did not wait: %v", state)
	}
	n.release(held)
	mustSucceed(t, (<-successor).err)
}

func TestAPurgeKeepsWhatMustLast(t *testing.T) {
	one := alone(t)
	two := one.start()
	one.hold("held")
	_, err := one.Disable(one.ctx, &leasedv1.DisableRequest{Name: "disabled", Reason: "audit"})
	mustSucceed(t, err)
	done := two.grant(&leasedv1.AcquireRequest{Name: "job", JobKey: "may"})
	_, err = two.Release(one.ctx, &leasedv1.ReleaseRequest{Name: "job", Generation: done.GetGeneration(), CompleteJob: true})
	mustSucceed(t, err)

	wantEqual(t, "leases idle for an hour", one.purge("", 3600), 0)
	wantEqual(t, "idle leases under another prefix", one.purge("other", 0), 0)
	last := done
	for range 3 {
		wantEqual(t, "idle leases", one.purge("", 0), 1)
		next := two.hold("job")
		if next.GetGeneration() <= last.GetGeneration() {
			t.Fatalf("generation %d follows %d", next.GetGeneration(), last.GetGeneration())
		}
		wantDetails(t, one.renew(last), wire.LeaseLost, "end_reason", "RELEASED")
		last = next
		two.release(next)
	}
	_, err = one.Acquire(one.ctx, &leasedv1.AcquireRequest{Name: "job", JobKey: "may"})
	wantDetails(t, err, wire.JobCompleted, "generation", done.GetGeneration())
	_, err = one.Acquire(one.ctx, &leasedv1.AcquireRequest{Name: "disabled"})
	wantDetails(t, err, wire.LeaseDisabled, "reason", "audit")
}

func TestALastWriteCompletesTheJobForEveryWaiter(t *testing.T) {
	one := alone(t)
	two := one.start()
	held := one.grant(&leasedv1.AcquireRequest{Name: "job", JobKey: "may", Holder: "worker"})
	other := one.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", JobKey: "june", Holder: "june"})
	one.awaitQueue("job", "june")
	same := two.queue(one.ctx, &leasedv1.AcquireRequest{Name: "job", JobKey: "may", Holder: "may"})
	one.awaitQueue("job", "june", "may")

	last := func(held *leasedv1.Lease, operations ...*leasedv1.Operation) error {
		_, err := one.FencedWrite(one.ctx, &leasedv1.FencedWriteRequest{Name: held.GetName(), Generation: held.GetGeneration(), Operations: operations, CompleteJob: true})
		return err
	}
	wantDetails(t, last(one.hold("jobless"), one.increment("total")), wire.FieldInvalid, "field", "complete_job")
	wantDetails(t, last(held, one.insert("items", `{"_id": 1}`), one.insert("items", `{"_id": 1}`)), wire.DuplicateKey)
	wantEqual(t, "jobs completed by a refused write", one.stored("jobs", bson.M{}), 0)
	mustSucceed(t, last(held, one.increment("total")))

	_, err := one.Revoke(one.ctx, &leasedv1.RevokeRequest{Name: "job", Force: true})
	mustSucceed(t, err)
	wantDetails(t, (<-same).err, wire.JobCompleted, "holder", "worker")
	_, err = two.Release(one.ctx, &leasedv1.ReleaseRequest{Name: "job", Generation: held.GetGeneration(), CompleteJob: true})
	mustSucceed(t, err)
	one.release((<-other).lease)

	for _, want := range []bool{true, false} {
		forgot, err := one.ForgetJob(one.ctx, &leasedv1.ForgetJobRequest{Name: "job", JobKey: "may"})
		mustSucceed(t, err)
		wantEqual(t, "forgotten", forgot.GetForgotten(), want)
	}
	two.grant(&leasedv1.AcquireRequest{Name: "job", JobKey: "may"})
}

func TestListAndHistoryComeInPages(t *testing.T) {
	n := alone(t)
	for _, name := range []string{"a", "a.", "a.*", "a.\U0010FFFF", "a/", "ab"} {
		n.hold(name)
	}
	for range 20 {
		n.release(n.hold("a.idle"))
	}
	list := func(request *leasedv1.ListRequest) (names string) {
		for {
			page, err := n.List(n.ctx, request)
			mustSucceed(t, err)
			for _, state := range page.GetStates() {
				names += state.GetName() + " "
			}
			if names, request.PageToken = names+"|", page.GetNextPageToken(); request.PageToken == "" {
				return names
			}
		}
	}
	wantEqual(t, "names", list(&leasedv1.ListRequest{Prefix: "a.", PageSize: 2}), "a. a.* |a.idle a.\U0010FFFF |")
	wantEqual(t, "active names", list(&leasedv1.ListRequest{Prefix: "a.", ActiveOnly: true}), "a. a.* a.\U0010FFFF |")

	request, want := &leasedv1.HistoryRequest{Name: "a.idle", PageSize: 7}, int64(20)
	for more := true; more; {
		page, err := n.History(n.ctx, request)
		mustSucceed(t, err)
		for _, past := range page.GetTenures() {
			if past.GetLease().GetGeneration() != want || past.GetPeer() == "" || past.GetEndedBy() != past.GetPeer() {
				t.Fatalf("want generation %d, released by its holder, but got %v", want, past)
			}
			want--
		}
		if request.PageToken, more = page.GetNextPageToken(), page.GetNextPageToken() != ""; more {
			_, err = n.List(n.ctx, &leasedv1.ListRequest{PageToken: request.GetPageToken()})
			wantDetails(t, err, wire.CursorInvalid, "field", "page_token")
		}
	}
	wantEqual(t, "tenures missing from the history", want, 0)
}

func TestAfterRestoreEndsTenuresAndLiftsGenerations(t *testing.T) {
	old := alone(t)
	held := old.hold("job")
	old.mustWrite(held, old.increment("total"))
	w := old.watch(&leasedv1.WatchRequest{Name: "job"})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT job 1", "SNAPSHOT_END")
	if _, err := mongodb.AfterRestore(old.ctx, testbed.Mongo(t), old.own.Name(), 0); !strings.Contains(fmt.Sprint(err), "stop them all") {
		t.Fatalf("beside a running instance: %v", err)
	}
	mustSucceed(t, old.running.stop())

	const above = 1 << 60
	restored, err := mongodb.AfterRestore(old.ctx, testbed.Mongo(t), old.own.Name(), above)
	mustSucceed(t, err)
	wantEqual(t, "the outcome", restored, mongodb.Restored{Leases: 1, Ended: 1, Floor: above})
	n := old.start()
	_, err = n.write(held, "", n.increment("total"))
	wantDetails(t, err, wire.StaleGeneration, "end_reason", "REVOKED")
	n.watch(&leasedv1.WatchRequest{Name: "job", Cursor: w.cursor}).expect("SNAPSHOT_BEGIN")
	wantEqual(t, "a known name's generation", n.hold("job").GetGeneration(), above+1)
	wantEqual(t, "the generation of a name that the backup lacks", n.hold("new").GetGeneration(), above+1)
}

func TestADatabaseThatIsNotOursToReadIsRefused(t *testing.T) {
	t.Parallel()
	for want, collection := range map[string]string{"upgrade leased": "meta", "choose another with --database": "leases"} {
		s := newSite(t)
		_, err := s.own.Collection(collection).InsertOne(s.ctx, bson.M{"_id": "meta", "format": 3})
		mustSucceed(t, err)
		err = Run(s.ctx, Config{MongoURI: testbed.Mongo(t), Database: s.own.Name(), Listen: anyPort, HTTPListen: anyPort})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
