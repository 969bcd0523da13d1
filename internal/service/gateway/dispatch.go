package gateway

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
	"github.com/leasedhq/leased/internal/wire"
)

// answer returns the reply to a message, which may be an error.
func (c *connection) answer(ctx context.Context, message protocol.Request) bson.Raw {
	if isHello(message.Command.Name) {
		return c.hello(message.Command)
	}
	r := &request{command: message.Command}
	ctx, finish := c.gateway.observer.start(ctx, r, c.peer)
	reply, err := c.dispatch(ctx, r, message)
	if err != nil {
		reply = c.gateway.failure(r, err).Reply()
	}
	finish(reply)
	return reply
}

func (c *connection) dispatch(ctx context.Context, r *request, message protocol.Request) (bson.Raw, error) {
	switch {
	case message.Legacy:
		return nil, protocol.Errorf(protocol.CommandNotSupported, "OP_QUERY is only for the handshake: upgrade the driver")
	case r.command.Name == "saslStart":
		r.verdict.Name = r.command.Name
		return c.logIn(ctx, r.command)
	case c.login == nil:
		return nil, protocol.Errorf(protocol.Unauthorized, "the leased gateway needs a login: use the URI as `leasectl uri` prints it")
	}
	if err := c.login.check(c.gateway.config.Store.Epoch()); err != nil {
		return nil, protocol.Errorf(protocol.Unauthorized, "%v", err)
	}
	if err := r.read(c.login); err != nil {
		return nil, err
	}
	if r.verdict.Kind == vet.Greeting {
		return c.greet(ctx, r)
	}
	// As on MongoDB, a write goes on when its caller has left.
	if r.verdict.Kind != vet.Write && !message.Silent {
		var stop func()
		ctx, stop = c.untilHangUp(ctx)
		defer stop()
	}
	return c.gateway.run(ctx, r)
}

// run takes a vetted command its way.
func (g *Gateway) run(ctx context.Context, r *request) (bson.Raw, error) {
	switch kind := r.verdict.Kind; {
	case kind == vet.Finish:
		return g.finishTransaction(ctx, r)
	case kind == vet.Sessions:
		return g.forwardSessions(ctx, r)
	case kind == vet.KillCursors:
		return g.killCursors(ctx, r)
	case r.inTransaction:
		return g.transact(ctx, r)
	case kind == vet.Write:
		return g.write(ctx, r)
	case kind == vet.Define:
		return g.define(ctx, r)
	default:
		return g.read(ctx, r)
	}
}

// failure is what the driver is told of an error. Its labels say what is safe to send again.
func (g *Gateway) failure(r *request, err error) *protocol.Error {
	if failure, ok := errors.AsType[*protocol.Error](err); ok {
		return failure
	}
	failure := protocol.Errorf(protocol.HostUnreachable, "the leased gateway got no answer from MongoDB, so the outcome is unknown")
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Reason == wire.Overloaded {
		failure = protocol.Errorf(protocol.ExceededTimeLimit, "the leased gateway has %s", refusal.Message)
	} else if !ok {
		_ = g.config.Telemetry.StoreFailed(err)
	}
	switch kind := r.verdict.Kind; {
	case kind == vet.Finish, kind == vet.Write && r.numbered && !r.inTransaction:
		return failure.Labelled(protocol.RetryableWrite)
	case r.inTransaction:
		return failure.Labelled(protocol.TransientTransaction)
	case kind == vet.GetMore:
		return failure.Labelled(protocol.ResumableChangeStream)
	default:
		return failure
	}
}

// request is one command of a connection. read fills in all but the command.
type request struct {
	command protocol.Command
	verdict vet.Verdict
	tenures Tenures
	reach   access.Reach

	// session is zero if the command has none.
	session Session
	// numbered says that it has a txnNumber, as a retryable write and all of a transaction do.
	numbered  bool
	txnNumber int64

	inTransaction, startsTransaction bool
}

// read vets the command, and reads its place in a session.
func (r *request) read(login *login) (err error) {
	r.tenures = login.tenures
	r.reach = login.reach
	if r.verdict, err = vet.Command(r.command, r.reach); err != nil {
		return err
	}
	r.command.Name = r.verdict.Name
	body := r.command.Body
	if lsid := body.Lookup("lsid"); !lsid.IsZero() {
		if r.session, err = r.tenures.session(lsid); err != nil {
			return err
		}
	}

	number, autocommit, start := body.Lookup("txnNumber"), body.Lookup("autocommit"), body.Lookup("startTransaction")
	r.txnNumber, r.numbered = number.Int64OK()
	r.inTransaction = isBoolean(autocommit, false)
	r.startsTransaction = isBoolean(start, true)
	merges := r.verdict.Kind == vet.Write && r.verdict.Name == "aggregate"
	switch {
	case !number.IsZero() && (!r.numbered || r.txnNumber < 0 || r.session == Session{}):
		return protocol.Errorf(protocol.InvalidOptions, "txnNumber must be a long, not negative, and needs an lsid")
	case !autocommit.IsZero() && (!r.inTransaction || !r.numbered):
		return protocol.Errorf(protocol.InvalidOptions, "autocommit must be false, and needs a txnNumber")
	case !start.IsZero() && (!r.startsTransaction || !r.inTransaction):
		return protocol.Errorf(protocol.InvalidOptions, "startTransaction must be true, and needs autocommit")
	case r.verdict.Kind == vet.Finish && !r.inTransaction:
		return protocol.Errorf(protocol.InvalidOptions, "%s must be in a transaction", r.command.Name)
	case r.numbered && !r.inTransaction && (r.verdict.Kind != vet.Write || merges):
		return protocol.Errorf(protocol.InvalidOptions, "%s can have a txnNumber only in a transaction", r.command.Name)
	case r.inTransaction && merges:
		return protocol.Errorf(protocol.CommandNotSupported, "$merge cannot be used in a transaction")
	}
	return nil
}

func isBoolean(value bson.RawValue, want bool) bool {
	got, ok := value.BooleanOK()
	return ok && got == want
}

// outgoing is the command as MongoDB gets it. It has the tenure's session, and can
// start no transaction: only the statement that locks the fence does.
func (r *request) outgoing(changes ...protocol.Change) protocol.Command {
	changes = append(changes, protocol.Drop("startTransaction"))
	if r.verdict.Kind == vet.Listing {
		// With a small batch, an open cursor would tell that a hidden name matches the filter.
		changes = append(changes, protocol.Drop("cursor"))
	}
	if r.session != (Session{}) {
		changes = append(changes, protocol.Set("lsid", r.session.lsid()))
	}
	return r.command.With(changes...)
}
