// Package mongodb is the store on MongoDB: all that an instance says to it, and the
// format of all that it keeps there.
package mongodb

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/semaphore"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
)

const (
	// commitTimeout bounds a wait for a majority. For some time after a frozen
	// primary has been replaced, each such wait takes 2 s.
	commitTimeout = 3 * time.Second
	// cleanupTimeout bounds an abort or a goodbye, which nothing depends on.
	cleanupTimeout = 500 * time.Millisecond
)

// Config says where the store is and how long it keeps its records.
type Config struct {
	URI, Database                  string
	HistoryRetention, JobRetention time.Duration
	Telemetry                      *telemetry.Recorder
	// Gateway is the address that the instance's heartbeats give for its gateway, if it has one.
	Gateway string
}

// Store is one instance's connection to MongoDB.
type Store struct {
	config     Config
	appName    string
	client     *mongo.Client
	own, admin *mongo.Database
	bulkWrite  bool
	sharded    bool

	instance bson.ObjectID
	started  time.Time
	// meta is as Prepare read it, or as it has since been switched.
	meta     atomic.Pointer[meta]
	tokenKey atomic.Pointer[tokenKey]

	readers    *semaphore.Weighted
	primary    primary
	heartbeats heartbeats
	orphans    orphans
}

// Open connects, and creates whatever is missing of the service's database.
func Open(ctx context.Context, config Config) (*Store, error) {
	s, err := connect(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := s.Prepare(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func connect(ctx context.Context, config Config) (*Store, error) {
	s := &Store{config: config, appName: "leased/" + config.Database, instance: bson.NewObjectID(), started: time.Now()}
	s.readers = semaphore.NewWeighted(maxReaders)
	s.heartbeats.wanted = make(chan struct{}, 1)
	s.orphans.wanted = make(chan struct{}, 1)
	settings, err := deployment.Options(config.URI, s.appName)
	if err != nil {
		return nil, err
	}
	settings.SetServerMonitor(&event.ServerMonitor{ServerDescriptionChanged: s.primary.observe})
	client, info, err := deployment.Connect(ctx, settings)
	if err != nil {
		return nil, err
	}
	s.client = client
	s.own = client.Database(config.Database)
	s.admin = client.Database("admin")
	s.bulkWrite = info.BulkWrite
	s.sharded = info.Sharded
	return s, nil
}

// Run writes heartbeats, kills orphaned transactions and follows the format until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.writeHeartbeats(ctx) })
	running.Go(func() { s.sweepOrphans(ctx) })
	running.Go(func() { s.followSwitch(ctx) })
	if s.sharded {
		running.Go(func() { s.advanceShards(ctx) })
	}
	running.Wait()
}

// Close disconnects.
func (s *Store) Close() {
	ctx, cancel := cleanupContext(context.Background())
	defer cancel()
	_ = s.client.Disconnect(ctx) // It closes the connections even when it fails.
}

// Instance implements store.Store.
func (s *Store) Instance() string { return s.instance.Hex() }

// Epoch implements store.Store.
func (s *Store) Epoch() int64 { return s.meta.Load().Epoch }

// Format implements store.Store.
func (s *Store) Format() store.Format { return s.meta.Load().settled() }

// spelling is the format to write in. It moves first, as the switch begins.
func (s *Store) spelling() store.Format { return s.meta.Load().Format }

// Elections implements store.Store.
func (s *Store) Elections() int64 { return s.primary.count.Load() }

type primary struct {
	mutex    sync.Mutex
	election bson.ObjectID
	count    atomic.Int64
}

// observe runs before the driver sends anything to the server described.
func (p *primary) observe(change *event.ServerDescriptionChangedEvent) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if server := change.NewDescription; server.Kind == "RSPrimary" && server.ElectionID != p.election {
		p.election = server.ElectionID
		p.count.Add(1)
	}
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// separator joins the parts of an _id. It is a control character, which no name,
// job key or request id can hold.
const separator = "\x1f"

func key(name, part string) string { return name + separator + part }

func splitKey(id string) (name, part string) {
	name, part, _ = strings.Cut(id, separator)
	return name, part
}

// historyKey sorts a lease's tenures by generation.
func historyKey(name string, generation int64) string {
	return key(name, fmt.Sprintf("%016x", generation))
}

// actionKey sorts a lease's actions by position, after all of its tenures.
func actionKey(name string, position lease.Position) string {
	return key(name, fmt.Sprintf("op%016x%016x", position.Generation, position.Number))
}
