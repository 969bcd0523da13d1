package gateway

import (
	"context"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/upstream"
	"github.com/leasedhq/leased/internal/service/gateway/vet"
)

// createCollections makes, outside a user's transaction, the collections that its statement
// would create. Behind mongos a transaction that spans shards cannot, and the fence may be
// what makes it span them. If this fails, the statement or the commit gives MongoDB's error.
func (g *Gateway) createCollections(ctx context.Context, r *request, state *tenureState) {
	if !g.upstream.Sharded() {
		return
	}
	for _, namespace := range r.verdict.MayCreate {
		if _, known := state.collections.get(namespace); !known && g.createCollection(ctx, namespace) {
			state.collections.put(namespace, struct{}{})
		}
	}
}

// createCollection looks first, because a create can wait for the transactions that use the collection.
func (g *Gateway) createCollection(ctx context.Context, namespace vet.Namespace) (exists bool) {
	list := protocol.Document(protocol.Set("listCollections", 1), protocol.Set("nameOnly", true), protocol.Set("authorizedCollections", true),
		protocol.Set("filter", protocol.Document(protocol.Set("name", namespace.Collection))))
	reply, err := g.upstream.Repeat(ctx, upstream.Route{}, protocol.NewCommand(namespace.Database, list))
	if err != nil || protocol.Failure(reply.Document) != nil {
		return false
	}
	if !reply.Document.Lookup("cursor", "firstBatch", "0").IsZero() {
		return true
	}
	create := protocol.NewCommand(namespace.Database, protocol.Document(protocol.Set("create", namespace.Collection)))
	reply, err = g.upstream.Repeat(ctx, upstream.Route{}, create.With(durable(create)))
	return err == nil && protocol.Failure(reply.Document) == nil
}
