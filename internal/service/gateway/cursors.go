package gateway

import (
	"context"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/address"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
)

// cleanupTimeout bounds the closing of what MongoDB would in time close by itself.
const cleanupTimeout = 2 * time.Second

// cursor is one that a tenure has opened through this instance. It keeps MongoDB's id.
type cursor struct {
	id                   int64
	server               address.Address
	database, collection string
	// listing marks one of listCollections, whose batches are filtered.
	listing bool
}

func cursorID(reply bson.Raw) int64 {
	id, _ := reply.Lookup("cursor", "id").Int64OK()
	return id
}

func (g *Gateway) openCursor(ctx context.Context, r *request, state *tenureState, reply upstream.Reply) error {
	opened := cursor{id: cursorID(reply.Document), server: reply.Server, listing: r.command.Name == "listCollections"}
	if opened.id == 0 {
		return nil
	}
	namespace, _ := reply.Document.Lookup("cursor", "ns").StringValueOK()
	opened.database, opened.collection, _ = strings.Cut(namespace, ".")
	if !state.cursors.put(opened.id, opened) {
		g.closeCursors(ctx, []cursor{opened})
		return protocol.Errorf(protocol.BadValue, "this tenure has %d open cursors on one gateway: close those that it does not need", maxEntries)
	}
	return nil
}

func (g *Gateway) getMore(ctx context.Context, r *request, state *tenureState) (bson.Raw, error) {
	id, _ := r.command.Body.Lookup("getMore").Int64OK()
	open, found := state.cursors.get(id)
	if !found || open.database != r.command.Database {
		return nil, protocol.Errorf(protocol.CursorNotFound, "cursor id %d not found", id)
	}
	reply, err := g.upstream.Run(ctx, upstream.Route{Server: open.server}, r.outgoing())
	if err != nil {
		// A batch may be lost, which the next getMore would skip in silence. MongoDB also goes on waiting for one.
		state.cursors.take(id)
		g.closeCursors(ctx, []cursor{open})
		return nil, err
	}
	// A cursor may outlive an error, such as being asked for in another session.
	failure := protocol.Failure(reply.Document)
	if failure == nil && cursorID(reply.Document) == 0 || failure != nil && failure.Code == protocol.CursorNotFound {
		state.cursors.take(id)
	}
	if open.listing {
		return visibleCollections(reply.Document, "nextBatch", r), nil
	}
	return reply.Document, nil
}

// killCursors closes only the tenure's own. MongoDB would close any, since all tenures are one user to it.
func (g *Gateway) killCursors(ctx context.Context, r *request) (bson.Raw, error) {
	ids, ok := r.command.Body.Lookup("cursors").ArrayOK()
	if _, beyond := ids.IndexErr(maxEntries); !ok || beyond == nil {
		return nil, protocol.Errorf(protocol.TypeMismatch, "cursors must be an array of at most %d ids", maxEntries)
	}
	state := g.states.find(r.tenures)
	var closing []cursor
	killed, unknown := []int64{}, []int64{}
	for _, value := range protocol.Fields(ids) {
		id, _ := value.Int64OK()
		var open cursor
		var found bool
		if state != nil {
			open, found = state.cursors.take(id)
		}
		if found {
			closing = append(closing, open)
			killed = append(killed, id)
		} else {
			unknown = append(unknown, id)
		}
	}
	g.closeCursors(ctx, closing)
	return protocol.OK(protocol.Set("cursorsKilled", killed), protocol.Set("cursorsNotFound", unknown),
		protocol.Set("cursorsAlive", bson.A{}), protocol.Set("cursorsUnknown", bson.A{})), nil
}

func (g *Gateway) closeCursors(ctx context.Context, cursors []cursor) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	for _, open := range cursors {
		kill := protocol.Document(protocol.Set("killCursors", open.collection), protocol.Set("cursors", []int64{open.id}))
		_, _ = g.upstream.Run(ctx, upstream.Route{Server: open.server}, protocol.NewCommand(open.database, kill))
	}
}
