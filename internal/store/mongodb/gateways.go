package mongodb

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// tokenSecretID names the document of metaCollection from which the key of the gateway's tokens derives.
	tokenSecretID = "token_secret"
	tokenKeyBytes = 32
	// gatewayLiveness is how old a heartbeat may be for its gateway to stand in a URI. It allows for clocks that differ.
	gatewayLiveness = 30 * time.Second
)

type tokenKey struct {
	epoch int64
	key   []byte
}

// TokenKey returns the key that all instances share until the next restore.
func (s *Store) TokenKey(ctx context.Context) ([]byte, error) {
	epoch := s.Epoch()
	if known := s.tokenKey.Load(); known != nil && known.epoch == epoch {
		return known.key, nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	var stored struct {
		Secret string `bson:"secret"`
	}
	// The increment makes it a real write, whose majority shows that the secret cannot be rolled back.
	update := bson.M{"$setOnInsert": bson.M{"secret": rand.Text() + rand.Text()}, "$inc": bson.M{"reads": int64(1)}}
	err := s.own.Collection(metaCollection).FindOneAndUpdate(ctx, bson.M{"_id": tokenSecretID}, update,
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&stored)
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, []byte(stored.Secret), nil, "token of epoch "+strconv.FormatInt(epoch, 10), tokenKeyBytes)
	if err != nil {
		return nil, err
	}
	s.tokenKey.Store(&tokenKey{epoch: epoch, key: key})
	return key, nil
}

// Gateways returns the addresses in the heartbeats of live instances, in order.
func (s *Store) Gateways(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
	defer cancel()
	return liveGateways(ctx, s.own)
}

func liveGateways(ctx context.Context, database *mongo.Database) ([]string, error) {
	var addresses []string
	live := bson.M{"_id": anyInstance(), "at": bson.M{"$gt": time.Now().Add(-gatewayLiveness)}}
	err := database.Collection(leasesCollection).Distinct(ctx, "gateway", live).Decode(&addresses)
	slices.Sort(addresses)
	return addresses, err
}

// Probe is a cheap read of the service's database, for a caller with connections of its own.
func (s *Store) Probe() bson.Raw {
	return newBuilder(64).text("find", metaCollection).document("filter").text("_id", metaID).end().done()
}
