package gateway

import (
	"context"
	"crypto/rand"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
)

// Writes runs the writes that are outside users' transactions.
type Writes interface {
	// Write fences and applies a command, and returns its reply. A tenure may have
	// ended: a retry then gets its first answer, and anything else [Stale].
	//
	// A [*protocol.Error] is sent as it is. Any other error is sent as an unknown
	// outcome, labelled RetryableWriteError if the write is Retryable.
	Write(ctx context.Context, write Write) (bson.Raw, error)
}

// Write is an insert, update, delete, findAndModify, bulkWrite, or aggregate that ends
// in $merge. It has passed the allow-list and the policy, and is sound BSON. The types
// and values of its options are as the driver sent them.
type Write struct {
	Tenures Tenures
	// Command has its usual spelling in Name. Its Body still has lsid, writeConcern and
	// the like. Its bytes are not reused.
	Command protocol.Command
	// Retryable says that the driver gave a txnNumber. With Session, that names the command across retries and instances.
	Retryable bool
	Session   Session
	TxnNumber int64
	// Upstream serves this write alone.
	Upstream Upstream
}

// Upstream is a Write's way to MongoDB, outside the fence. It must not change documents.
type Upstream interface {
	// Run sends a command to the primary, and waits for one during an election. All of
	// a Write's commands share a session and a mongos, so getMore and killCursors work.
	// A find, aggregate, count or distinct sees every write of earlier tenures, and
	// fails with StaleGeneration after the end. A reply of ok: 0 is a [*protocol.Error].
	Run(ctx context.Context, database string, body bson.Raw) (bson.Raw, error)
}

func (g *Gateway) write(ctx context.Context, r *request) (bson.Raw, error) {
	source := &writeUpstream{gateway: g, tenures: r.tenures}
	defer source.close()
	return g.config.Writes.Write(ctx, Write{
		Tenures: r.tenures, Command: r.command, Retryable: r.numbered, Session: r.session, TxnNumber: r.txnNumber, Upstream: source,
	})
}

// writeUpstream is for one goroutine at a time.
type writeUpstream struct {
	gateway *Gateway
	tenures Tenures
	// session is drawn on first use. Most writes read nothing.
	session Session
}

func (w *writeUpstream) Run(ctx context.Context, database string, body bson.Raw) (bson.Raw, error) {
	g := w.gateway
	if w.session == (Session{}) {
		w.session = g.takeSession()
	}
	command := protocol.NewCommand(database, body).With(protocol.Set("lsid", w.session.lsid()))
	if slices.Contains([]string{"find", "aggregate", "count", "distinct"}, command.Name) {
		state, err := g.admit(ctx, w.tenures)
		if err != nil {
			return nil, err
		}
		concern, err := g.readConcern(ctx, command, state.granted)
		if err != nil {
			return nil, err
		}
		command = command.With(protocol.Set("readConcern", concern))
	}
	send := g.upstream.Repeat
	if command.Name == "getMore" {
		send = g.upstream.Run
	}
	reply, err := send(ctx, upstream.Route{Session: w.session[:]}, command)
	if err != nil {
		return nil, err
	}
	if failure := protocol.Failure(reply.Document); failure != nil {
		return nil, failure
	}
	return reply.Document, nil
}

func (w *writeUpstream) close() {
	if w.session == (Session{}) {
		return
	}
	select {
	case w.gateway.idleSessions <- w.session:
	default: // MongoDB forgets it in time.
	}
}

// takeSession reuses an id if it can, since MongoDB remembers each for half an hour.
func (g *Gateway) takeSession() Session {
	var session Session
	select {
	case session = <-g.idleSessions:
	default:
		rand.Read(session[:])
	}
	return session
}
