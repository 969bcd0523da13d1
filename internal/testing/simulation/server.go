package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"time"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/service/coordinator"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/simulation/model"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
	"github.com/leasedhq/leased/internal/wire"
)

// The callers' collections. Each write adds its request id to its lease's list in
// both ledgers and rows, which shows the order of commits and that they are whole.
const (
	ledgers = "ledgers"
	rows    = "rows"
	uniques = "uniques"
)

// server is one process of an instance. It stands in for the gRPC handlers.
type server struct {
	process     *scheduler.Process
	store       *model.Store
	hub         *watch.Hub
	coordinator *coordinator.Coordinator
	// lossy says that its callers' messages are lost, delayed and repeated.
	lossy bool
}

// boot starts a new process for an instance.
func (w *world) boot(index int) {
	w.serial++
	rate := 1 + w.History.Drift*pick(w, -1, 1, 2*w.random.Float64()-1)
	s := &server{process: w.clock.Start(rate, w.between(-time.Hour, time.Hour))}
	s.store = w.database.Connect(s.process, fmt.Sprint("instance-", index, "-", w.serial))
	recorder := must(telemetry.New(metricnoop.NewMeterProvider(), tracenoop.NewTracerProvider(), slog.New(slog.DiscardHandler)))
	s.hub = watch.NewHub(s.store, budget.New(), recorder, s.process.Now)
	s.coordinator = coordinator.Start(coordinator.Config{
		Store: s.store, Hub: s.hub, Telemetry: recorder, Runtime: s.process, Random: rand.New(rand.NewPCG(w.random.Uint64(), 0)),
	})
	w.instances[index] = s
}

// request is a call, and what a write does besides leaving its evidence.
type request struct {
	history.Call
	// before runs first.
	before []store.Statement
}

// serve starts a request, and gives reply the call with its outcome.
func (w *world) serve(s *server, r *request, reply func(history.Call)) (abandon func()) {
	receive := func(answer coordinator.Answer) { reply(answered(r.Call, &answer.Answer)) }
	switch r.Kind {
	case history.Write:
		return s.coordinator.SubmitWrite(w.writeFor(r), receive)
	case history.RenewBundle:
		return w.serveBundle(s, r.Call, reply)
	case history.Purge:
		s.process.Go(func() {
			// No lease is too young, however far apart the wall clocks are.
			_, err := s.store.Purge(context.Background(), store.Selection{Name: r.Name}, -3*time.Hour, func(string) bool { return true })
			reply(answered(r.Call, &instance.Answer{Err: err}))
		})
		return func() {}
	default:
		return s.coordinator.Submit(&instance.Command{Name: r.Name, Rule: ruleFor(&r.Call), Wait: r.Wait}, receive)
	}
}

func ruleFor(call *history.Call) lease.Command {
	switch call.Kind {
	case history.Acquire:
		return &lease.Acquire{
			Key: call.Request, Digest: []byte("acquire"), Holder: call.Request, JobKey: call.JobKey, TTL: call.TTL, LockDelay: call.LockDelay,
			Seats: int32(call.Seats),
		}
	case history.Renew:
		return lease.Renew{Generation: call.Generation}
	case history.Release:
		return lease.Release{Generation: call.Generation, CompleteJob: call.CompleteJob}
	case history.Revoke:
		return lease.Revoke{Generation: call.Generation, Force: call.Force}
	case history.Handover:
		return lease.Handover{Generation: call.Generation, To: call.To, Grace: call.Grace, RenewAfter: wire.RenewAfter}
	case history.Check:
		return lease.Check{Generation: call.Generation}
	default:
		return lease.Read{}
	}
}

func (w *world) writeFor(r *request) *instance.Write {
	length := model.AnyLength
	if r.Conditional {
		length = r.Count
	}
	statements := append(append(make([]store.Statement, 0, len(r.before)+2), r.before...),
		model.Push(rows, r.Name, r.Request, model.AnyLength), model.Push(ledgers, r.Name, r.Request, length))
	return &instance.Write{
		Write:       store.Write{Name: r.Name, Generation: r.Generation, Also: alsoOf(&r.Call), Statements: statements},
		CompleteJob: r.CompleteJob, RequestID: r.Request, Digest: []byte("write"), Judge: judge{w},
	}
}

// judge expects a write's last statement to match.
type judge struct{ world *world }

// Answer gives each execution a response of its own, which tells a replay from a second one.
func (j judge) Answer(results []store.Result) ([]byte, *lease.Refusal) {
	if results[len(results)-1].Count != 1 {
		return nil, &lease.Refusal{Cause: lease.CauseExpectationFailed}
	}
	j.world.serial++
	return strconv.AppendInt(nil, int64(j.world.serial), 10), nil
}

func (judge) Refuse([]store.Result, *store.Error) *lease.Refusal {
	return &lease.Refusal{Cause: lease.CauseDuplicateKey}
}

// answered fills in what an answer says.
func answered(call history.Call, answer *instance.Answer) history.Call {
	refusal := answer.Outcome.Refusal
	switch {
	case answer.Err != nil:
		call.Outcome = history.Unknown
		call.Result = answer.Err.Error()
		if errors.Is(answer.Err, instance.ErrNoFence) {
			call.Outcome = history.Unexpected
		}
	case refusal != nil:
		call.Outcome = outcomeOf(refusal.Cause)
		call.Result = string(refusal.Cause)
		call.Blamed = refusal.Details["name"]
		if call.Kind == history.Acquire && call.Outcome != history.JobCompleted {
			call.Generation = refusal.Generation
		}
	default:
		call.Outcome = history.Done
		call.Result = string(answer.Response)
		if call.Kind == history.Acquire {
			call.Generation = answer.Outcome.Tenure.Generation
			call.Seat = int(answer.Outcome.Tenure.Seat)
		}
		if call.Kind == history.Get {
			noteState(&call, answer.Outcome.State)
		}
	}
	return call
}

func noteState(call *history.Call, state *lease.State) {
	if state.Phase == lease.Held {
		call.Generation = state.Tenure.Generation
	}
	for _, waiter := range state.Queue {
		if waiter.Present() {
			call.Queue = append(call.Queue, waiter.Holder)
		}
	}
}

func outcomeOf(cause lease.Cause) history.Outcome {
	switch cause {
	case lease.CauseHeld:
		return history.Held
	case lease.CauseLost, lease.CauseStale:
		return history.Lost
	case lease.CauseNoSuchWaiter:
		return history.NoWaiter
	case lease.CauseDisplaced:
		return history.Displaced
	case lease.CauseSeatsDiffer:
		return history.SeatsDiffer
	case lease.CauseJobCompleted:
		return history.JobCompleted
	case lease.CauseExpectationFailed:
		return history.Unmet
	case lease.CauseDuplicateKey:
		return history.Rejected
	case lease.CauseTimeout:
		return history.TimedOut
	default:
		return history.Unexpected
	}
}
