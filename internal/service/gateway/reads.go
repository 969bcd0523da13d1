package gateway

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
)

// greet answers the commands that read no collection.
func (c *connection) greet(ctx context.Context, r *request) (bson.Raw, error) {
	switch r.command.Name {
	case "whatsmyuri":
		return protocol.OK(protocol.Set("you", c.peer())), nil
	case "connectionStatus":
		// MongoDB's answer would describe the service's own user.
		users := bson.A{bson.M{"user": uriUser, "db": "$external"}}
		return protocol.OK(protocol.Set("authInfo", bson.M{"authenticatedUsers": users, "authenticatedUserRoles": bson.A{}})), nil
	default:
		preference, err := upstream.PreferenceOf(r.command)
		if err != nil {
			return nil, err
		}
		reply, err := c.gateway.upstream.Repeat(ctx, upstream.Route{Preference: preference}, r.outgoing())
		return reply.Document, err
	}
}

// read passes on a command that is outside a transaction and changes nothing.
func (g *Gateway) read(ctx context.Context, r *request) (bson.Raw, error) {
	state, err := g.admit(ctx, r.tenures)
	if err != nil {
		return nil, err
	}
	ctx, stop := state.untilEnd(ctx)
	defer stop()
	if r.verdict.Kind == vet.GetMore {
		return g.getMore(ctx, r, state)
	}
	preference, err := upstream.PreferenceOf(r.command)
	if err != nil {
		return nil, err
	}
	var changes []protocol.Change
	if r.verdict.Kind == vet.Read {
		concern, err := g.readConcern(ctx, r.command, state.granted)
		if err != nil {
			return nil, err
		}
		changes = append(changes, protocol.Set("readConcern", concern))
	}
	reply, err := g.upstream.Repeat(ctx, upstream.Route{Preference: preference}, r.outgoing(changes...))
	if err != nil {
		return nil, err
	}
	return g.deliver(ctx, r, state, reply)
}

// deliver notes the cursor that a reply opens, and hides what a listing must not show.
func (g *Gateway) deliver(ctx context.Context, r *request, state *tenureState, reply upstream.Reply) (bson.Raw, error) {
	if err := g.openCursor(ctx, r, state, reply); err != nil {
		return nil, err
	}
	switch r.command.Name {
	case "listCollections":
		return visibleCollections(reply.Document, "firstBatch", r), nil
	case "listDatabases":
		return visibleDatabases(reply.Document, r), nil
	default:
		return reply.Document, nil
	}
}

// readConcern makes a command's read concern wait for a time. Without that, a secondary
// or a shard that is still committing could hide an earlier tenure's last write.
func (g *Gateway) readConcern(ctx context.Context, command protocol.Command, after bson.Timestamp) (bson.Raw, error) {
	sent := command.Body.Lookup("readConcern")
	concern, ok := sent.DocumentOK()
	if !ok && !sent.IsZero() {
		return nil, protocol.Errorf(protocol.TypeMismatch, "readConcern must be a document")
	}
	level, _ := concern.Lookup("level").StringValueOK()
	// MongoDB takes afterClusterTime with neither. The one waits anyway, and the other names its own time.
	if level == "linearizable" || !concern.Lookup("atClusterTime").IsZero() {
		return concern, nil
	}
	var asked bson.Timestamp
	asked.T, asked.I, _ = concern.Lookup("afterClusterTime").TimestampOK()
	if asked.After(after) {
		after = asked
	}
	if err := g.learnTime(ctx, command, after); err != nil {
		return nil, err
	}
	changes := []protocol.Change{protocol.Set("afterClusterTime", after)}
	if level == "available" {
		changes = append(changes, protocol.Set("level", "local"))
	}
	return protocol.Rewrite(concern, changes...), nil
}

// learnTime sees that the command will carry a signed cluster time that is at least a time
// of the service's database. A server refuses to wait for one that it has not heard of.
func (g *Gateway) learnTime(ctx context.Context, command protocol.Command, wanted bson.Timestamp) error {
	if !wanted.After(g.upstream.Time(command)) {
		return nil
	}
	// Behind mongos, only a command that reaches the service's shard learns that shard's time.
	_, err := g.upstream.Repeat(ctx, upstream.Route{}, protocol.NewCommand(g.config.Database, g.config.Store.Probe()))
	return err
}

// define creates a collection or an index. That cannot be fenced, so a Check comes just before it.
func (g *Gateway) define(ctx context.Context, r *request) (bson.Raw, error) {
	if err := g.check(ctx, r.tenures); err != nil {
		return nil, err
	}
	var changes []protocol.Change
	// Search indexes live outside MongoDB's log, and take no write concern.
	if r.command.Name != "createSearchIndexes" {
		changes = append(changes, durable(r.command))
	}
	reply, err := g.upstream.Run(ctx, upstream.Route{}, r.outgoing(changes...))
	return reply.Document, err
}

// durable replaces a command's write concern with a journalled majority, and keeps its time limit.
func durable(command protocol.Command) protocol.Change {
	timeout := protocol.Set("wtimeout", command.Body.Lookup("writeConcern", "wtimeout"))
	return protocol.Set("writeConcern", protocol.Document(protocol.Set("w", "majority"), protocol.Set("j", true), timeout))
}
