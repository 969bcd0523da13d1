package plain

import (
	"context"
	"errors"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// cleanupTimeout bounds the closing of a cursor, which MongoDB would in time close by itself.
const cleanupTimeout = 2 * time.Second

// readConcern makes a read see all that was committed before the command began, even if
// it reaches a deposed primary. That takes a time from a commit, so it may take an empty step.
// A retryable command must have taken a step, since all its copies must number theirs alike.
func (c *command) readConcern(ctx context.Context, level string) (protocol.Change, error) {
	for c.commit.Time == 0 {
		if _, _, err := c.take(ctx, &step{}); err != nil {
			return protocol.Change{}, err
		}
	}
	return protocol.Set("readConcern", protocol.Document(protocol.Set("level", level), protocol.Set("afterClusterTime", c.time()))), nil
}

// batches yields the batches of a command's cursor, which are never empty. An error ends the sequence.
func (c *command) batches(ctx context.Context, source namespace, body bson.Raw) iter.Seq2[[]bson.Raw, error] {
	return func(yield func([]bson.Raw, error) bool) {
		reply, err := c.Upstream.Run(ctx, source.database, body)
		for name := "firstBatch"; err == nil; name = "nextBatch" {
			id := integer(reply, "cursor", "id")
			batch, _ := protocol.Documents(reply.Lookup("cursor", name))
			if len(batch) > 0 && !yield(batch, nil) {
				c.closeCursor(ctx, source, id)
				return
			}
			if id == 0 {
				return
			}
			reply, err = c.Upstream.Run(ctx, source.database,
				protocol.Document(protocol.Set("getMore", id), protocol.Set("collection", source.collection), protocol.Set("batchSize", batchSize)))
		}
		yield(nil, err)
	}
}

// batchSize keeps a batch to a few steps' worth, so that its cursor is not idle for long.
const batchSize = 4 * maxStepDocuments

func cursorOption() protocol.Change {
	return protocol.Set("cursor", protocol.Document(protocol.Set("batchSize", batchSize)))
}

func (c *command) closeCursor(ctx context.Context, source namespace, id int64) {
	if id == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, _ = c.Upstream.Run(ctx, source.database, protocol.Document(protocol.Set("killCursors", source.collection), protocol.Set("cursors", []int64{id})))
}

// readAll is for a cursor that is known to be short.
func (c *command) readAll(ctx context.Context, source namespace, fields ...protocol.Change) ([]bson.Raw, error) {
	var all []bson.Raw
	for batch, err := range c.batches(ctx, source, protocol.Document(fields...)) {
		if err != nil {
			return nil, err
		}
		all = append(all, batch...)
	}
	return all, nil
}

// indexes lists those of a collection. One that does not exist has none.
func (c *command) indexes(ctx context.Context, target namespace) ([]bson.Raw, error) {
	const namespaceNotFound = 26
	indexes, err := c.readAll(ctx, target, protocol.Set("listIndexes", target.collection))
	if codeOf(err) == namespaceNotFound {
		return nil, nil
	}
	return indexes, err
}

// options are those with which a collection was created.
func (c *command) options(ctx context.Context, target namespace) (bson.Raw, error) {
	listed, err := c.readAll(ctx, target, protocol.Set("listCollections", 1), protocol.Set("filter", bson.M{"name": target.collection}))
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	return listed[0].Lookup("options").Value, nil
}

// idsRepeat reports whether two shards could each hold a document with one _id.
func (c *command) idsRepeat(ctx context.Context, target namespace) (bool, error) {
	find := protocol.Document(protocol.Set("find", target.collection), protocol.Set("filter", bson.M{"_id": 0}))
	plan, err := c.Upstream.Run(ctx, target.database, protocol.Document(protocol.Set("explain", find), protocol.Set("verbosity", "queryPlanner")))
	return !plan.Lookup("queryPlanner", "winningPlan", "shards", "1").IsZero(), err
}

// create makes a collection, which a transaction that spans shards cannot.
func (c *command) create(ctx context.Context, target namespace) error {
	// The read fails after the tenure. What the command does then is for its next step to say.
	_, err := c.readAll(ctx, target, protocol.Set("find", target.collection), protocol.Set("limit", 1), protocol.Set("projection", bson.M{"_id": 1}))
	if err == nil {
		_, err = c.Upstream.Run(ctx, target.database,
			protocol.Document(protocol.Set("create", target.collection), protocol.Set("writeConcern", bson.M{"w": "majority"})))
	}
	if code := codeOf(err); code == protocol.StaleGeneration.Number || code == protocol.NamespaceExists.Number {
		return nil
	}
	return err
}

// codeOf is zero unless MongoDB or the gateway refused a command.
func codeOf(err error) int32 {
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		return refused.Code.Number
	}
	return 0
}

// truthy reads a flag of an index, which MongoDB keeps as it was given.
func truthy(value bson.RawValue) bool {
	set, _ := value.BooleanOK()
	number, _ := value.AsFloat64OK()
	return set || number != 0
}
