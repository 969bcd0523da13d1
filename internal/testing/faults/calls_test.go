//go:build faults

package faults

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/wire"
)

// perform makes one call on the bare stubs, and fills in what a success says.
func (r *run) perform(ctx context.Context, call *history.Call) error {
	instance := r.instances[call.Instance]
	var err error
	switch call.Kind {
	case history.Acquire:
		var granted *leasedv1.Lease
		granted, err = acquireThrough(ctx, instance.leases, call.Seats, &leasedv1.AcquireRequest{
			Name: call.Name, Holder: call.Request, RequestId: call.Request, JobKey: call.JobKey,
			Ttl: durationpb.New(call.TTL), Wait: durationpb.New(call.Wait), LockDelay: durationpb.New(call.LockDelay),
		})
		call.Generation = granted.GetGeneration()
		call.Seat = int(granted.GetSeat())
	case history.Renew:
		_, err = instance.leases.Renew(ctx, &leasedv1.RenewRequest{Name: call.Name, Generation: call.Generation})
	case history.RenewBundle:
		err = renewBundle(ctx, instance.leases, call)
	case history.Release:
		_, err = instance.leases.Release(ctx, &leasedv1.ReleaseRequest{Name: call.Name, Generation: call.Generation, CompleteJob: call.CompleteJob})
	case history.Revoke:
		_, err = instance.admin.Revoke(ctx, &leasedv1.RevokeRequest{Name: call.Name, Generation: call.Generation, Force: call.Force})
	case history.Handover:
		_, err = instance.admin.Handover(ctx, &leasedv1.HandoverRequest{Name: call.Name, Generation: call.Generation, To: call.To, Grace: durationpb.New(call.Grace)})
	case history.Purge:
		_, err = instance.admin.Purge(ctx, &leasedv1.PurgeRequest{Prefix: call.Name, Idle: durationpb.New(0)})
	case history.Check:
		var checked *leasedv1.CheckResponse
		checked, err = instance.leases.Check(ctx, &leasedv1.CheckRequest{Name: call.Name, Generation: call.Generation})
		if err == nil && !checked.GetCurrent() {
			err = wire.Errorf(wire.LeaseLost, "not current")
		}
	case history.Get:
		var got *leasedv1.GetResponse
		got, err = instance.leases.Get(ctx, &leasedv1.GetRequest{Name: call.Name})
		call.Generation, call.Queue = got.GetState().GetLease().GetGeneration(), nil
		for _, waiter := range got.GetState().GetWaiters() {
			call.Queue = append(call.Queue, waiter.GetHolder())
		}
	case history.Write:
		var results []*leasedv1.OperationResult
		results, err = r.write(ctx, call)
		for _, result := range results {
			call.Result += fmt.Sprintln(result.GetMatched(), result.GetModified(), result.GetInserted(), result.GetId().GetJson())
		}
	case history.Read:
		call.Count, err = r.count(ctx, call.Name)
	}
	return err
}

// increment is a write that leaves evidence. The list gives the order of commits, the
// second collection shows atomicity, and the row's generated id tells a replayed
// result from a second execution.
func (r *run) increment(call *history.Call) *leasedv1.FencedWriteRequest {
	update := &leasedv1.Update{
		Filter: document(`{"_id": %q}`, call.Name),
		Update: document(`{"$inc": {"count": 1}, "$push": {"order": %q}}`, call.Request),
		Upsert: !call.Conditional,
	}
	counter := &leasedv1.Operation{Database: r.data.Name(), Collection: "ledgers", Kind: &leasedv1.Operation_Update{Update: update}}
	if call.Conditional {
		update.Filter = document(`{"_id": %q, "count": %d}`, call.Name, call.Count)
		counter.ExpectMatched = new(int64(1))
	}
	row := &leasedv1.Operation{Database: r.data.Name(), Collection: "rows", Kind: &leasedv1.Operation_Insert{
		Insert: &leasedv1.Insert{Document: document(`{"name": %q, "request": %q}`, call.Name, call.Request)},
	}}
	return &leasedv1.FencedWriteRequest{
		Name: call.Name, Generation: call.Generation, RequestId: call.Request, CompleteJob: call.CompleteJob,
		Operations: []*leasedv1.Operation{row, counter},
	}
}

func document(format string, arguments ...any) *leasedv1.Document {
	return &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: fmt.Sprintf(format, arguments...)}}
}

// count reads a ledger behind the service's back.
func (r *run) count(ctx context.Context, name string) (int, error) {
	ledgers := r.data.Collection("ledgers", options.Collection().SetReadConcern(readconcern.Linearizable()))
	count, err := decodeCount(ledgers.FindOne(ctx, bson.M{"_id": name}, options.FindOne().SetProjection(bson.M{"count": 1})))
	if err != nil {
		return 0, status.Error(codes.Unavailable, err.Error())
	}
	return count, nil
}

// classify sets a call's outcome from its error.
func classify(call *history.Call, err error) {
	if err == nil {
		call.Outcome = history.Done
		return
	}
	refusals := map[wire.Reason]history.Outcome{
		wire.LeaseHeld: history.Held, wire.LeaseLost: history.Lost, wire.StaleGeneration: history.Lost,
		wire.ExpectationFailed: history.Unmet, wire.WriteTimeout: history.TimedOut, wire.JobCompleted: history.JobCompleted,
		wire.NoSuchWaiter: history.NoWaiter,
		wire.SeatsDiffer:  history.SeatsDiffer,
	}
	refusal := wire.FromError(err)
	if outcome, definite := refusals[wire.ReasonOf(err)]; definite {
		call.Outcome = outcome
		call.Blamed = refusal.Details["name"]
		if call.Kind == history.Acquire && outcome != history.JobCompleted {
			call.Generation, _ = strconv.ParseInt(refusal.Details["generation"], 10, 64)
		}
		return
	}
	call.Result = err.Error()
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted:
		call.Outcome = history.Unknown
	default:
		call.Outcome = history.Unexpected
	}
}

// patience is a call's usual deadline beyond its wait. It lies past the delay that
// G10 allows, so that a call which is held up shows as one.
const patience = 5 * time.Second

// send makes one call and records it.
func (r *run) send(call history.Call, timeout time.Duration) history.Call {
	ctx, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	call.Result, call.Sent = "", r.now()
	err := r.perform(ctx, &call)
	call.Answered = r.now()
	classify(&call, err)
	r.record(func(h *history.History) { h.Record(call) })
	return call
}

// insist sends a call to one instance after another until its outcome is known,
// or until no fault could explain why it is not.
func (r *run) insist(call history.Call) history.Call {
	for start := r.now(); ; call.Instance = (call.Instance + 1) % len(r.instances) {
		call = r.send(call, call.Wait+patience)
		if call.Outcome != history.Unknown || r.now()-start > recovery || !pause(r.t.Context(), 50*time.Millisecond) {
			return call
		}
	}
}

// expect is insist for a scenario, which stops at any other outcome.
func (r *run) expect(outcome history.Outcome, call history.Call) history.Call {
	r.t.Helper()
	if call = r.insist(call); call.Outcome != outcome {
		r.t.Fatalf("%s: %v %s; want %s", call.Name, &call, call.Result, outcome)
	}
	return call
}

func (r *run) requestID() string { return "r" + strconv.FormatInt(r.requests.Add(1), 10) }

func (r *run) acquire(name string, ttl, wait time.Duration) history.Call {
	return history.Call{Kind: history.Acquire, Name: name, Request: r.requestID(), TTL: ttl, Wait: wait}
}

// under is a call under the tenure that another call named, to the same instance.
func (r *run) under(tenure history.Call, kind history.Kind) history.Call {
	call := history.Call{Kind: kind, Worker: tenure.Worker, Instance: tenure.Instance, Name: tenure.Name, Generation: tenure.Generation}
	if kind == history.Write {
		call.Request = r.requestID()
		call.Also = tenure.Also
	}
	return call
}

func on(instance int, call history.Call) history.Call {
	call.Instance = instance
	return call
}

// keepRenewing renews a tenure until the returned stop is called or the tenure is lost.
func (r *run) keepRenewing(tenure history.Call) (stop func()) {
	return r.background(func(ctx context.Context) {
		for pause(ctx, min(wire.RenewAfter(tenure.TTL), time.Second)) {
			if r.insist(r.under(tenure, history.Renew)).Outcome == history.Lost {
				return
			}
		}
	})
}

// launch sends a call once, in the background, and returns a wait for its answer.
func (r *run) launch(call history.Call) (answer func() history.Call) {
	wait := r.background(func(context.Context) { call = r.send(call, call.Wait+recovery) })
	return func() history.Call { wait(); return call }
}
