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

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/service/coordinator"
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

// tenureState is what this instance keeps for a URI's tenures, once it has found them current.
type tenureState struct {
	tenures Tenures
	// granted is a cluster time after every grant, and so after every commit of earlier tenures.
	granted bson.Timestamp
	// lasting ends with any of the tenures. Its cause is the error to give.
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

// untilEnd returns a context that also ends with any of the tenures.
func (s *tenureState) untilEnd(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(s.lasting, func() { cancel(context.Cause(s.lasting)) })
	return ctx, func() {
		unlink()
		cancel(nil)
	}
}

type tenureStates struct {
	mutex sync.Mutex
	byKey map[string]*tenureState
}

func (t *tenureStates) find(tenures Tenures) *tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.byKey[string(tenures.key())]
}

// add returns the tenures' state, which is new unless another command has just added one.
func (t *tenureStates) add(tenures Tenures, granted bson.Timestamp) *tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	key := string(tenures.key())
	if t.byKey[key] == nil {
		state := &tenureState{tenures: tenures, granted: granted, opening: make(chan struct{}, 1)}
		state.lasting, state.end = context.WithCancelCause(context.Background())
		t.byKey[key] = state
	}
	return t.byKey[key]
}

func (t *tenureStates) remove(tenures Tenures) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.byKey, string(tenures.key()))
}

func (t *tenureStates) all() []*tenureState {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Collect(maps.Values(t.byKey))
}

// admit returns the state of tenures that were all current a moment ago, or else StaleGeneration.
func (g *Gateway) admit(ctx context.Context, tenures Tenures) (*tenureState, error) {
	state := g.states.find(tenures)
	if state != nil && g.standing(tenures).Current {
		return state, nil
	}
	if err := g.check(ctx, tenures); err != nil {
		return nil, err
	}
	if state != nil {
		return state, nil
	}
	now, err := patiently(ctx, g.config.Store.Now)
	if err != nil {
		return nil, err
	}
	return g.states.add(tenures, timestamp(now)), nil
}

func timestamp(at store.Time) bson.Timestamp {
	return bson.Timestamp{T: uint32(at >> 32), I: uint32(at)}
}

// standing asks the mirror, which may lag. Current and FenceOpen are said of all the tenures, and Draining of any.
func (g *Gateway) standing(tenures Tenures) instance.Standing {
	all := instance.Standing{Current: true, FenceOpen: true}
	for _, tenure := range tenures {
		one := g.config.Leases.Standing(tenure.Name, tenure.Generation)
		all.Current = all.Current && one.Current
		all.FenceOpen = all.FenceOpen && one.FenceOpen
		all.Draining = all.Draining || one.Draining
	}
	return all
}

// check returns StaleGeneration unless commits show every tenure to be current.
func (g *Gateway) check(ctx context.Context, tenures Tenures) error {
	return decide(ctx, tenures, g.config.Leases.Check)
}

func decide(ctx context.Context, tenures Tenures, ask func(context.Context, []store.TenureID) (*coordinator.Lost, error)) error {
	lost, err := patiently(ctx, func(ctx context.Context) (*coordinator.Lost, error) { return ask(ctx, tenures) })
	if lost != nil {
		return Stale(lost.TenureID, lost.Refusal.EndReason, false)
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
			due = slices.DeleteFunc(g.states.all(), func(state *tenureState) bool { return g.standing(state.tenures).Current })
		case <-seldom.C:
			due = g.states.all()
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
	if err := g.check(ctx, state.tenures); isStale(err) {
		g.states.remove(state.tenures)
		state.end(err)
		g.closeCursors(ctx, state.cursors.takeIdle(0))
		// The end has deleted only its own tenure's documents, and another tenure may last for months.
		if len(state.tenures) > 1 {
			g.closeFences(ctx, state.tenures, state.fences.takeIdle(0))
		}
	}
}

func (g *Gateway) dropIdle(ctx context.Context, state *tenureState) {
	g.closeCursors(ctx, state.cursors.takeIdle(sessionTimeout))
	g.closeFences(ctx, state.tenures, state.fences.takeIdle(sessionTimeout))
	state.locked.takeIdle(idleInterval)
	state.collections.takeIdle(0)
}
