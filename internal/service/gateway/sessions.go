package gateway

import (
	"context"
	"errors"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/store/mongodb"
)

// sessionFence is what each transaction of one session locks, a document for each tenure. One that all
// sessions shared would make them conflict, and one for each transaction would halve their speed.
type sessionFence struct {
	session Session
	// opened is a cluster time at which the documents existed.
	opened bson.Timestamp
}

func (t Tenures) storedFence(session Session) mongodb.SessionFence {
	return mongodb.SessionFence{Tenures: t, Session: session}
}

// openFence returns a session's fence, which it stores first if this instance has not yet.
func (g *Gateway) openFence(ctx context.Context, state *tenureState, session Session) (sessionFence, error) {
	if fence, known := state.fences.get(session); known {
		return fence, nil
	}
	tenures := state.tenures
	if !g.standing(tenures).FenceOpen {
		if err := decide(ctx, tenures, g.config.Leases.OpenFences); err != nil {
			return sessionFence{}, err
		}
	}
	opened, err := patiently(ctx, func(ctx context.Context) (store.Time, error) {
		at, err := g.storeFence(ctx, state, tenures.storedFence(session))
		if errors.Is(err, mongodb.ErrFenceClosed) {
			err = g.staleOr(ctx, tenures, err)
		}
		if isStale(err) {
			err = backoff.Permanent(err)
		}
		return at, err
	})
	if err != nil {
		return sessionFence{}, err
	}
	fence := sessionFence{session: session, opened: timestamp(opened)}
	if !state.fences.put(session, fence) {
		g.closeFences(ctx, tenures, []sessionFence{fence})
		return sessionFence{}, protocol.Errorf(protocol.TooManySessions,
			"this tenure has run transactions in %d sessions that have not ended: end each session after use", maxEntries)
	}
	return fence, nil
}

func (g *Gateway) storeFence(ctx context.Context, state *tenureState, fence mongodb.SessionFence) (store.Time, error) {
	select {
	case state.opening <- struct{}{}:
		defer func() { <-state.opening }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	g.awaitEnding(ctx, state.tenures)
	return g.config.Store.OpenSessionFence(ctx, fence)
}

// closeFences keeps a long tenure's fences from piling up. Its end deletes any that are left.
func (g *Gateway) closeFences(ctx context.Context, tenures Tenures, fences []sessionFence) {
	if len(fences) == 0 {
		return
	}
	stored := make([]mongodb.SessionFence, len(fences))
	for i, fence := range fences {
		stored[i] = tenures.storedFence(fence.session)
	}
	_ = g.config.Store.CloseSessionFences(ctx, stored)
}

// forwardSessions passes on endSessions or refreshSessions, for the tenure's own sessions.
func (g *Gateway) forwardSessions(ctx context.Context, r *request) (bson.Raw, error) {
	listed, ok := protocol.Documents(r.command.Body.Lookup(r.command.Name))
	if !ok {
		return nil, protocol.Errorf(protocol.TypeMismatch, "%s must be an array of sessions", r.command.Name)
	}
	state := g.states.find(r.tenures)
	lsids := []bson.Raw{}
	var ended []sessionFence
	for _, lsid := range listed {
		session, err := r.tenures.session(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: lsid})
		if err != nil {
			return nil, err
		}
		lsids = append(lsids, session.lsid())
		if state == nil || r.command.Name != "endSessions" {
			continue
		}
		if fence, known := state.fences.take(session); known {
			ended = append(ended, fence)
		}
	}
	// Drivers hang up right after they have sent endSessions.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	reply, err := g.upstream.Run(ctx, upstream.Route{}, protocol.NewCommand("admin", protocol.Document(protocol.Set(r.command.Name, lsids))))
	g.closeFences(ctx, r.tenures, ended)
	return reply.Document, err
}
