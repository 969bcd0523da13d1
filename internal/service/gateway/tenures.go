package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// tidyInterval is about how long a read in progress outlasts its tenure.
	tidyInterval = 250 * time.Millisecond
	// idleInterval is how often unused cursors and session fences are looked for.
	idleInterval = time.Minute
	// maxTidying is how many tenures are tidied at a time.
	maxTidying = 32
)

// tenureState is what this instance keeps for a tenure that it has found current.
type tenureState struct {
	tenure Tenure
	// granted is a cluster time after the grant, and so after every commit of earlier tenures.
	granted bson.Timestamp
	// lasting ends with the tenure. Its cause is the error to give.
	lasting context.Context
	end     context.CancelCauseFunc

	cursors table[int64, cursor]
	fences  table[Session, sessionFence]
	// locked has, for a session, the txnNumber of the transaction that was lately seen to lock its fence.
	locked table[Session, int64]
	// collections are those that were lately seen to exist.
	collections table[vet.Namespace, struct{}]
	// opening admits one opening of a session's fence at a time, since they would conflict.
	opening chan struct{}
}

// untilEnd returns a context that also ends with the tenure.
func (s *tenureState) untilEnd(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(s.lasting, func() { cancel(context.Cause(s.lasting)) })
	return ctx, func() {
		unlink()
		cancel(nil)
	}
}

type tenures struct {
	mutex  sync.Mutex
	states map[Tenure]*tenureState
}

func (t *tenures) find(tenure Tenure) *tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.states[tenure]
}

// add returns the tenure's state, which is new unless another command has just added one.
func (t *tenures) add(tenure Tenure, granted bson.Timestamp) *tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.states[tenure] == nil {
		state := &tenureState{tenure: tenure, granted: granted, opening: make(chan struct{}, 1)}
		state.lasting, state.end = context.WithCancelCause(context.Background())
		t.states[tenure] = state
	}
	return t.states[tenure]
}

func (t *tenures) remove(tenure Tenure) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.states, tenure)
}

func (t *tenures) all() []*tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Collect(maps.Values(t.states))
}

// admit returns the state of a tenure that was current a moment ago, or else StaleGeneration.
func (g *Gateway) admit(ctx context.Context, tenure Tenure) (*tenureState, error) {
	state := g.tenures.find(tenure)
	if state != nil && g.seemsCurrent(tenure) {
		return state, nil
	}
	if err := g.check(ctx, tenure); err != nil {
		return nil, err
	}
	if state != nil {
		return state, nil
	}
	now, err := patiently(ctx, g.config.Store.Now)
	if err != nil {
		return nil, err
	}
	return g.tenures.add(tenure, timestamp(now)), nil
}

func timestamp(at store.Time) bson.Timestamp {
	return bson.Timestamp{T: uint32(at >> 32), I: uint32(at)}
}

// seemsCurrent asks the mirror, which may lag.
func (g *Gateway) seemsCurrent(tenure Tenure) bool {
	return g.config.Leases.Standing(tenure.Name, tenure.Generation).Current
}

// check returns StaleGeneration unless a commit shows the tenure to be current.
func (g *Gateway) check(ctx context.Context, tenure Tenure) error {
	return g.decide(ctx, tenure, lease.Check{Generation: tenure.Generation})
}

func (g *Gateway) decide(ctx context.Context, tenure Tenure, rule lease.Command) error {
	outcome, err := patiently(ctx, func(ctx context.Context) (lease.Outcome, error) { return g.config.Leases.Do(ctx, tenure.Name, rule) })
	if err == nil && outcome.Refusal != nil {
		return tenure.Stale(outcome.Refusal.EndReason, false)
	}
	return err
}

func isStale(err error) bool {
	failure, ok := errors.AsType[*protocol.Error](err)
	return ok && failure.Code == protocol.StaleGeneration
}

// patiently repeats a call that is safe to repeat through an election.
func patiently[Result any](ctx context.Context, call func(context.Context) (Result, error)) (Result, error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	return backoff.Retry(ctx, func() (Result, error) { return call(ctx) }, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(upstream.Patience))
}

// tidy drops, until ctx ends, what ended tenures and vanished drivers have left behind.
func (g *Gateway) tidy(ctx context.Context) {
	often, seldom := time.NewTicker(tidyInterval), time.NewTicker(idleInterval)
	defer often.Stop()
	defer seldom.Stop()
	for {
		var due []*tenureState
		step := g.dropIfEnded
		select {
		case <-ctx.Done():
			return
		case <-often.C:
			due = slices.DeleteFunc(g.tenures.all(), func(state *tenureState) bool { return g.seemsCurrent(state.tenure) })
		case <-seldom.C:
			due = g.tenures.all()
			step = g.dropIdle
		}
		var steps errgroup.Group
		steps.SetLimit(maxTidying)
		for _, state := range due {
			steps.Go(func() error {
				step(ctx, state)
				return nil
			})
		}
		_ = steps.Wait()
	}
}

func (g *Gateway) dropIfEnded(ctx context.Context, state *tenureState) {
	if err := g.check(ctx, state.tenure); isStale(err) {
		g.tenures.remove(state.tenure)
		state.end(err)
		g.closeCursors(ctx, state.cursors.takeIdle(0))
	}
}

func (g *Gateway) dropIdle(ctx context.Context, state *tenureState) {
	g.closeCursors(ctx, state.cursors.takeIdle(sessionTimeout))
	g.closeFences(ctx, state.tenure, state.fences.takeIdle(sessionTimeout))
	state.locked.takeIdle(idleInterval)
	state.collections.takeIdle(0)
}
