package server

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

func TestOutcomesShowEverywhere(t *testing.T) {
	n := alone(t)
	w := n.start().watch(&leasedv1.WatchRequest{Name: "job"})
	w.expect("SNAPSHOT_BEGIN", "SNAPSHOT_END")
	failure := workFailed(7)
	failure.Error = "no\nroom " + strings.Repeat("語", 1000)
	n.finish(n.grant(&leasedv1.AcquireRequest{Name: "job", JobKey: "may"}), failure)
	past := n.state("job").GetPrevious()
	wantEqual(t, "the error", past.GetOutcome().GetError(), "no room "+strings.Repeat("語", 338))
	wantEqual(t, "the duration", past.GetDuration().AsDuration(), past.GetEndedAt().AsTime().Sub(past.GetLease().GetAcquiredAt().AsTime()))
	n.running.log.await(t, "leadership lost", "reason", "released", "outcome", "failed", "exit_status", 7, "job_key", "may")

	revoked := n.grant(&leasedv1.AcquireRequest{Name: "job", LockDelay: seconds(60)})
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job"})
	mustSucceed(t, err)
	wantEqual(t, "the delay", n.state("job").GetDelay(), leasedv1.Delay_DELAY_HOLDER_STOPPING)
	// The lease remembers its last tenure for longer than the history does.
	_, err = n.own.Collection("history").DeleteMany(n.ctx, bson.M{"generation": 2})
	mustSucceed(t, err)
	n.finish(revoked, &leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED, Signal: "SIGTERM"})
	n.finish(revoked, workFailed(1))
	wantEqual(t, "the delay", n.state("job").GetDelay(), leasedv1.Delay_DELAY_LOCK_DELAY)
	n.running.log.await(t, "outcome reported", "reason", "revoked", "outcome", "stopped", "signal", "SIGTERM")
	w.expect("ACQUIRED job 1", "ENDED job 1 END_REASON_RELEASED", "ACQUIRED job 2", "ENDED job 2 END_REASON_REVOKED", "REPORTED job 2 END_REASON_REVOKED")
	wantEqual(t, "the history", n.story("job", 0), "2 REVOKED STOPPED, 1 RELEASED FAILED")
}

func TestAnExpiredHolderReportsAfterItsSuccessorBegan(t *testing.T) {
	n := alone(t)
	n.grant(&leasedv1.AcquireRequest{Name: "job", JobKey: "may", Ttl: seconds(0.5)})
	mustSucceed(t, (<-n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "job"})).err)
	_, err := n.Release(n.ctx, &leasedv1.ReleaseRequest{Name: "job", Generation: 1, CompleteJob: true, Outcome: workDone()})
	wantDetails(t, err, wire.LeaseLost)
	wantEqual(t, "the history", n.story("job", 0), "1 EXPIRED COMPLETED")
}

// story reads a whole history, in pages of a size.
func (n *node) story(name string, size int32) string {
	n.t.Helper()
	var records []string
	request := &leasedv1.HistoryRequest{Name: name, PageSize: size}
	for {
		page, err := n.History(n.ctx, request)
		mustSucceed(n.t, err)
		tenures, actions := page.GetTenures(), page.GetActions()
		for len(tenures)+len(actions) > 0 {
			if len(actions) > 0 && (len(tenures) == 0 || actions[0].GetGeneration() >= tenures[0].GetLease().GetGeneration()) {
				action := actions[0]
				actions = actions[1:]
				wantEqual(n.t, "an actor on loopback", strings.HasPrefix(action.GetActor(), "127.0.0.1:"), true)
				records = append(records, fmt.Sprint(action.GetKind(), " ", action.GetHolder(), action.GetJobKey(), ":", action.GetReason()))
				continue
			}
			records = append(records, fmt.Sprint(tenures[0].GetLease().GetGeneration(), tenures[0].GetEndReason(), tenures[0].GetOutcome().GetKind()))
			tenures = tenures[1:]
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return strings.NewReplacer("ACTION_KIND_", "", "END_REASON_", "", " OUTCOME_KIND_UNSPECIFIED", "", "OUTCOME_KIND_", "").Replace(strings.Join(records, ", "))
		}
	}
}

func TestActionsAreInTheHistoryAtEveryPageSize(t *testing.T) {
	n := alone(t)
	succeed := func(_ any, err error) { t.Helper(); mustSucceed(t, err) }
	succeed(n.Disable(n.ctx, &leasedv1.DisableRequest{Name: "job", Reason: "audit"}))
	succeed(n.Enable(n.ctx, &leasedv1.EnableRequest{Name: "job", Reason: "passed"}))
	succeed(n.Enable(n.ctx, &leasedv1.EnableRequest{Name: "job", Reason: "changes nothing"}))
	n.release(n.hold("job"))
	n.finish(n.grant(hourly("job", hoursAgo(0), 0)), workDone())
	n.hold("job")
	succeed(n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job", Reason: "stuck", Ban: seconds(3600), Force: true}))
	succeed(n.Enable(n.ctx, &leasedv1.EnableRequest{Name: "job", Reason: "mended"}))
	succeed(n.RetireJob(n.ctx, &leasedv1.RetireJobRequest{Name: "job", Reason: "moved"}))
	wantEqual(t, "leases purged", n.purge("job", 0), 1)
	wantEqual(t, "forgotten", n.forget("job", "hour0"), true)
	wantEqual(t, "forgotten twice", n.forget("job", "hour0"), false)
	for size := range int32(5) {
		wantEqual(t, fmt.Sprint("the history in pages of ", size), n.story("job", size),
			"FORGET_JOB hour0:again, RETIRE_JOB :moved, ENABLE :mended, BAN holder:stuck, 3 REVOKED, 2 RELEASED COMPLETED, 1 RELEASED, ENABLE :passed, DISABLE :audit")
	}
}
