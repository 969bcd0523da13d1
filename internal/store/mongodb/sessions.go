package mongodb

import (
	"context"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// sessionMark begins the last part of a session fence's _id. It sorts after the digits of the tenure's own.
const sessionMark = "s"

// ErrFenceClosed says that the tenure has no fence: it has ended, or has yet to open one.
var ErrFenceClosed = errors.New("the tenure's fence is closed")

// SessionFence names the document that the transactions of one of the gateway's sessions
// lock. It is part of its tenure's fence, and is deleted with it.
type SessionFence struct {
	Name       string
	Generation int64
	// Session is the id by which MongoDB knows the session.
	Session [16]byte
}

func (f SessionFence) key() string {
	return fencePrefix(f.Name, f.Generation) + sessionMark + hex.EncodeToString(f.Session[:])
}

// OpenSessionFence stores the fence unless it exists, and returns a time at which it does.
//
// It locks one part of the tenure's fence in the same transaction. So an ending either
// begins later and sees the new document, or conflicts.
func (s *Store) OpenSessionFence(ctx context.Context, fence SessionFence) (store.Time, error) {
	fences := s.own.Collection(fencesCollection)
	var session *mongo.Session
	var opened store.Time
	err := s.transactPatiently(ctx, func(t *transaction) error {
		// Each try draws again, since a slow write may have one part locked.
		part := rand.N(store.FenceParts)
		locked, err := fences.UpdateByID(t.ctx, fenceKey(fence.Name, fence.Generation, part), bson.M{"$inc": bson.M{locksField: int64(1)}})
		if err != nil {
			return err
		}
		if locked.MatchedCount != 1 {
			return ErrFenceClosed
		}
		session = mongo.SessionFromContext(t.ctx)
		_, err = fences.UpdateByID(t.ctx, fence.key(), bson.M{"$setOnInsert": bson.M{"generation": fence.Generation, locksField: int64(0)}},
			options.UpdateOne().SetUpsert(true))
		return err
	})
	if err == nil {
		opened = timeOf(session.OperationTime().T, session.OperationTime().I)
	}
	return opened, err
}

// LockSessionFence is the first command of a user's transaction, for the service's database.
//
// If the fence is gone, the command is an upsert that contradicts itself. That is an
// error, so MongoDB aborts the transaction, where matching nothing would leave it open.
func (s *Store) LockSessionFence(fence SessionFence) bson.Raw {
	return newBuilder(256+len(fence.Name)).text("update", fencesCollection).array("updates").document("0").
		document("q").text("_id", fence.key()).end().
		document("u").document("$inc").number(locksField, 1).end().document("$setOnInsert").text("_id", "").end().end().
		flag("upsert", true).end().end().done()
}

// CloseSessionFences deletes fences that are out of use. It waits for a transaction
// that has one locked, so none can outlast its fence.
func (s *Store) CloseSessionFences(ctx context.Context, fences []SessionFence) error {
	ctx, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
	defer cancel()
	keys := make([]string, len(fences))
	for i, fence := range fences {
		keys[i] = fence.key()
	}
	_, err := s.own.Collection(fencesCollection).DeleteMany(ctx, bson.M{"_id": bson.M{"$in": keys}})
	return err
}

// killEndingSessions aborts the users' transactions that stand in the way of a lease's ending,
// on whichever instance they run. It reads which tenure is draining, so a late call spares the successor.
func (s *Store) killEndingSessions(ctx context.Context, name string) error {
	var state lease.State
	draining := bson.M{"_id": name, "drains": bson.M{"$gt": 0}}
	err := s.own.Collection(leasesCollection).FindOne(ctx, draining, options.FindOne().SetProjection(bson.M{"generation": 1})).Decode(&state)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	}
	if err != nil {
		return err
	}
	prefix := fencePrefix(name, state.Generation) + sessionMark
	var keys []string
	if err := s.own.Collection(fencesCollection).Distinct(ctx, "_id", keysUnder(prefix)).Decode(&keys); err != nil {
		return err
	}
	sessions := make(bson.A, len(keys))
	for i, key := range keys {
		id, err := hex.DecodeString(strings.TrimPrefix(key, prefix))
		if err != nil {
			return err
		}
		sessions[i] = bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id}}
	}
	return s.killSessions(ctx, sessions)
}
