package mongodb

import (
	"context"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// sessionMark begins the last part of a session fence's _id. It sorts after the digits of the tenure's own.
const sessionMark = "s"

// closingKeys keeps a command that closes fences far below MongoDB's limit, however long the names.
const closingKeys = 4096

// ErrFenceClosed says that a tenure has no fence: it has ended, or has yet to open one.
var ErrFenceClosed = errors.New("the tenure's fence is closed")

// SessionFence names the documents that the transactions of one of the gateway's sessions
// lock, one for each tenure. Each is part of its tenure's fence, and is deleted with it.
type SessionFence struct {
	Tenures []store.TenureID
	// Session is the id by which MongoDB knows the session.
	Session [16]byte
}

func (f SessionFence) key(tenure store.TenureID) string {
	return fencePrefix(tenure.Name, tenure.Generation) + sessionMark + hex.EncodeToString(f.Session[:])
}

// OpenSessionFence stores the fence unless it exists, and returns a time at which it does.
//
// It locks one part of each tenure's fence in the same transaction. So an ending either
// begins later and sees the new document, or conflicts.
func (s *Store) OpenSessionFence(ctx context.Context, fence SessionFence) (store.Time, error) {
	fences := s.own.Collection(fencesCollection)
	var session *mongo.Session
	var opened store.Time
	err := s.transactPatiently(ctx, func(t *transaction) error {
		// Each try draws again, since a slow write may have one part locked.
		part := rand.N(store.FenceParts)
		var parts []string
		var upserts []mongo.WriteModel
		for _, tenure := range fence.Tenures {
			parts = append(parts, fenceKey(tenure.Name, tenure.Generation, part))
			upserts = append(upserts, mongo.NewUpdateOneModel().SetUpsert(true).SetFilter(bson.M{"_id": fence.key(tenure)}).
				SetUpdate(bson.M{"$setOnInsert": bson.M{"generation": tenure.Generation, locksField: int64(0)}}))
		}
		locked, err := fences.UpdateMany(t.ctx, byIDs(parts).done(), bson.M{"$inc": bson.M{locksField: int64(1)}})
		if err != nil {
			return err
		}
		if locked.MatchedCount != int64(len(parts)) {
			return ErrFenceClosed
		}
		session = mongo.SessionFromContext(t.ctx)
		_, err = fences.BulkWrite(t.ctx, upserts)
		return err
	})
	if err == nil {
		opened = timeOf(session.OperationTime().T, session.OperationTime().I)
	}
	return opened, err
}

// LockSessionFence is the first command of a user's transaction, for the service's database.
// It modifies one document for each tenure.
//
// If one is gone, its statement is an upsert that contradicts itself. That is an
// error, so MongoDB aborts the transaction, where matching nothing would leave it open.
func (s *Store) LockSessionFence(fence SessionFence) bson.Raw {
	command := newBuilder(512*len(fence.Tenures)).text("update", fencesCollection).array("updates")
	for i, tenure := range fence.Tenures {
		command = command.document(strconv.Itoa(i)).
			document("q").text("_id", fence.key(tenure)).end().
			document("u").document("$inc").number(locksField, 1).end().document("$setOnInsert").text("_id", "").end().end().
			flag("upsert", true).end()
	}
	return command.end().done()
}

// CloseSessionFences deletes fences that are out of use. It waits for a transaction
// that has one locked, so none can outlast its fence.
func (s *Store) CloseSessionFences(ctx context.Context, fences []SessionFence) error {
	ctx, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
	defer cancel()
	var keys []string
	for _, fence := range fences {
		for _, tenure := range fence.Tenures {
			keys = append(keys, fence.key(tenure))
		}
	}
	for some := range slices.Chunk(keys, closingKeys) {
		if _, err := s.own.Collection(fencesCollection).DeleteMany(ctx, bson.M{"_id": bson.M{"$in": some}}); err != nil {
			return err
		}
	}
	return nil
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
