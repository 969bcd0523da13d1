package gateway

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
)

// endingPause is how often a transaction that is held back looks whether the tenure's end is over.
const endingPause = 5 * time.Millisecond

// errCommitKilled is an unknown outcome: a commit that was killed may have taken effect. Asking again tells.
var errCommitKilled = errors.New("the commit was interrupted")

// transact passes on one statement of a user's transaction.
func (g *Gateway) transact(ctx context.Context, r *request) (bson.Raw, error) {
	if r.startsTransaction {
		// A busy holder could otherwise keep some fence locked for ever.
		g.awaitEnding(ctx, r.tenures)
	}
	state, err := g.admit(ctx, r.tenures)
	if err != nil {
		return nil, err
	}
	g.createCollections(ctx, r, state)
	var changes []protocol.Change
	if r.startsTransaction {
		err = g.begin(ctx, r, state)
		changes = append(changes, protocol.Drop("readConcern"))
	} else {
		err = g.resume(ctx, r, state)
	}
	if err != nil {
		return nil, err
	}
	document, err := g.statement(ctx, r, state, changes)
	if err != nil {
		return nil, err
	}
	return g.explainAbort(ctx, r.tenures, document)
}

func (g *Gateway) statement(ctx context.Context, r *request, state *tenureState, changes []protocol.Change) (bson.Raw, error) {
	if r.verdict.Kind == vet.GetMore {
		return g.getMore(ctx, r, state)
	}
	reply, err := g.upstream.Run(ctx, r.transactionRoute(), r.outgoing(changes...))
	if err != nil {
		return nil, err
	}
	return g.deliver(ctx, r, state, reply)
}

func (r *request) transactionRoute() upstream.Route { return upstream.Route{Session: r.session[:]} }

// begin starts the transaction on MongoDB with the statement that locks its fence.
// Sent any later, behind mongos, it would let a retried transaction run twice or unfenced.
func (g *Gateway) begin(ctx context.Context, r *request, state *tenureState) error {
	state.locked.take(r.session)
	fence, err := g.openFence(ctx, state, r.session)
	if err != nil {
		return err
	}
	// The fence was opened after the grant, and a snapshot must show it.
	concern, err := g.readConcern(ctx, r.command, fence.opened)
	if err != nil {
		return err
	}
	return g.lockFence(ctx, r, state, protocol.Set("startTransaction", true), protocol.Set("readConcern", concern))
}

// resume locks the fence in a transaction that has begun, unless this instance has seen it locked.
// A lock that fails before mongos has chosen a shard aborts nothing, and mongos takes the next statement.
func (g *Gateway) resume(ctx context.Context, r *request, state *tenureState) error {
	if txnNumber, known := state.locked.get(r.session); known && txnNumber == r.txnNumber {
		return nil
	}
	return g.lockFence(ctx, r, state)
}

func (g *Gateway) lockFence(ctx context.Context, r *request, state *tenureState, changes ...protocol.Change) error {
	changes = append(changes, protocol.Set("$db", g.config.Database), protocol.Set("lsid", r.session.lsid()))
	for _, name := range []string{"txnNumber", "autocommit", "$clusterTime", "maxTimeMS", "apiVersion", "apiStrict", "apiDeprecationErrors"} {
		changes = append(changes, protocol.Set(name, r.command.Body.Lookup(name)))
	}
	lock := g.config.Store.LockSessionFence(r.tenures.storedFence(r.session))
	reply, err := g.upstream.Run(ctx, r.transactionRoute(), protocol.Command{Body: protocol.Rewrite(lock, changes...)})
	if err != nil {
		return err
	}
	failure := protocol.Failure(reply.Document)
	if report, failed := reply.Document.Lookup("writeErrors", "0").DocumentOK(); failed {
		// mongos puts here what a replica set gives at the top level.
		failure = protocol.Failure(report)
	}
	if failure != nil && failure.Code.Number != protocol.ImmutableField.Number {
		return g.staleOr(ctx, r.tenures, failure)
	}
	if locked, _ := reply.Document.Lookup("nModified").AsInt64OK(); locked == int64(len(r.tenures)) {
		state.locked.put(r.session, r.txnNumber)
		return nil
	}
	// The fence is gone, and MongoDB has aborted. If the tenures last, another instance closed it as unused.
	state.fences.take(r.session)
	return g.staleOr(ctx, r.tenures, protocol.Errorf(protocol.NoSuchTransaction,
		"the leased gateway could not lock this session's fence: run the transaction again").Labelled(protocol.TransientTransaction))
}

// finishTransaction passes on a commit or an abort, also after the tenure: a commit
// that is sent again must get its first answer, and only MongoDB knows that.
func (g *Gateway) finishTransaction(ctx context.Context, r *request) (bson.Raw, error) {
	command := r.outgoing(durable(r.command))
	if r.command.Name == "abortTransaction" {
		reply, err := g.upstream.Repeat(ctx, r.transactionRoute(), command)
		return reply.Document, err
	}
	reply, err := patiently(ctx, func(ctx context.Context) (bson.Raw, error) {
		reply, err := g.upstream.Repeat(ctx, r.transactionRoute(), command)
		if err == nil && interrupted(reply.Document) {
			err = errCommitKilled
		}
		return reply.Document, err
	})
	if err != nil {
		return nil, err
	}
	return g.explainAbort(ctx, r.tenures, reply)
}

func interrupted(reply bson.Raw) bool {
	own, _ := reply.Lookup("code").Int32OK()
	waiting, _ := reply.Lookup("writeConcernError", "code").Int32OK()
	return own == protocol.Interrupted.Number || waiting == protocol.Interrupted.Number
}

// explainAbort turns a reply that says that the transaction was aborted into StaleGeneration, if a tenure has ended.
func (g *Gateway) explainAbort(ctx context.Context, tenures Tenures, reply bson.Raw) (bson.Raw, error) {
	failure := protocol.Failure(reply)
	// With a writeConcernError, the abort itself could be rolled back.
	if failure == nil || !reply.Lookup("writeConcernError").IsZero() {
		return reply, nil
	}
	if failure.Code == protocol.NoSuchTransaction || failure.Code == protocol.Interrupted {
		return reply, g.staleOr(ctx, tenures, nil)
	}
	return reply, nil
}

// staleOr returns StaleGeneration if a tenure has ended or is about to, and otherwise the other error.
func (g *Gateway) staleOr(ctx context.Context, tenures Tenures, other error) error {
	g.awaitEnding(ctx, tenures)
	if err := g.check(ctx, tenures); isStale(err) {
		return err
	}
	return other
}

// awaitEnding waits while an instance is trying to end any of the tenures.
func (g *Gateway) awaitEnding(ctx context.Context, tenures Tenures) {
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < upstream.Patience; time.Sleep(endingPause) {
		if !g.standing(tenures).Draining {
			return
		}
	}
}
