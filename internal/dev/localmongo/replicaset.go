// Package localmongo finds or installs mongod and runs private replica sets on
// loopback, for `leased dev`, tests and benchmarks.
//
// No mongod outlives the process that started it, even after kill -9. The sets have
// no authentication and small caches: they are not for production.
package localmongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

const codeAlreadyInitialized = 23

// Options describes a replica set. The zero value is one temporary member.
type Options struct {
	// Mongod is the program to run. The default is the one that Find returns.
	Mongod string
	// Dir keeps the data from one Start to the next. If it is empty, the data goes
	// in a temporary directory that Stop removes.
	Dir string
	// Name is the replica set's name. The default is "leased".
	Name string
	// Members defaults to one.
	Members int
	// Args and Env are added to each member's. A cache size or oplog size among the
	// arguments replaces the small default.
	Args, Env []string
	// ElectionTimeout defaults to MongoDB's, 10 s.
	ElectionTimeout time.Duration
	// CatchUpTimeout bounds a new primary's wait for the other members. MongoDB's
	// default is no bound.
	CatchUpTimeout time.Duration
	// Progress, if set, is told about an installation.
	Progress io.Writer
}

// ReplicaSet is a running replica set.
type ReplicaSet struct {
	options   Options
	temporary bool
	lock      *flock.Flock
	members   []*Member
}

// Start returns once the set has a primary and all other members follow it. The
// context bounds only the start: the set runs until Stop.
func Start(ctx context.Context, options Options) (*ReplicaSet, error) {
	options.Name = cmp.Or(options.Name, "leased")
	options.Members = max(options.Members, 1)
	var err error
	if options.Mongod == "" {
		if options.Mongod, err = Find(ctx, options.Progress); err != nil {
			return nil, err
		}
	}
	set := &ReplicaSet{options: options, temporary: options.Dir == ""}
	if err := set.claimDir(); err != nil {
		return nil, err
	}
	if err := set.start(ctx); err != nil {
		return nil, errors.Join(err, set.Stop())
	}
	return set, nil
}

// URI is the connection string of the whole set.
func (s *ReplicaSet) URI() string {
	addresses := make([]string, len(s.members))
	for i, member := range s.members {
		addresses[i] = member.Address()
	}
	return "mongodb://" + strings.Join(addresses, ",") + "/?replicaSet=" + s.options.Name
}

// Members returns the members in a fixed order.
func (s *ReplicaSet) Members() []*Member { return slices.Clone(s.members) }

// Stop ends every member and waits for them. It may be called again.
func (s *ReplicaSet) Stop() error {
	var stopping sync.WaitGroup
	for _, member := range s.members {
		stopping.Go(func() {
			if s.temporary {
				member.Kill()
			} else {
				member.shutDown()
			}
			member.port.Release()
		})
	}
	stopping.Wait()
	if s.temporary {
		return os.RemoveAll(s.options.Dir)
	}
	return s.lock.Unlock()
}

func (s *ReplicaSet) claimDir() (err error) {
	if s.temporary {
		s.options.Dir, err = os.MkdirTemp("", "leased-mongo-")
		return err
	}
	if err := os.MkdirAll(s.options.Dir, 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	s.lock = flock.New(filepath.Join(s.options.Dir, "lock"))
	locked, err := s.lock.TryLock()
	if err != nil {
		return fmt.Errorf("lock the data directory: %w", err)
	}
	if !locked {
		return fmt.Errorf("the data directory %s is in use by another process: stop that one, or choose another directory", s.options.Dir)
	}
	return nil
}

func (s *ReplicaSet) start(ctx context.Context) error {
	for i := range s.options.Members {
		member, err := newMember(s.options, filepath.Join(s.options.Dir, "member-"+strconv.Itoa(i)))
		if err != nil {
			return err
		}
		s.members = append(s.members, member)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, member := range s.members {
		group.Go(func() error { return member.Restart(groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := s.members[0].await(ctx, "take its configuration", s.configure); err != nil {
		return err
	}
	if err := s.members[0].await(ctx, "form a replica set", s.elect); err != nil {
		return err
	}
	// After a change of address, majority reads wait for the next write, which an idle
	// set makes only every 10 s. A refusal here costs no more than that wait.
	_ = s.members[0].run(ctx, bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"started": true}}}, nil)
	return nil
}

// configure initiates a new set. One that has run before is told its addresses
// again, since a port may have been taken in the meantime.
func (s *ReplicaSet) configure(ctx context.Context) error {
	members := make(bson.A, len(s.members))
	for i, member := range s.members {
		members[i] = bson.M{"_id": i, "host": member.Address()}
	}
	settings := bson.M{}
	config := bson.M{"_id": s.options.Name, "version": 1, "members": members, "settings": settings}
	if slices.Contains(s.options.Args, "--configsvr") {
		config["configsvr"] = true
	}
	if timeout := s.options.ElectionTimeout; timeout > 0 {
		// MongoDB's defaults keep this ratio too: five heartbeats to a timeout.
		settings["electionTimeoutMillis"], settings["heartbeatIntervalMillis"] = timeout.Milliseconds(), timeout.Milliseconds()/5
	}
	if timeout := s.options.CatchUpTimeout; timeout > 0 {
		settings["catchUpTimeoutMillis"] = timeout.Milliseconds()
	}
	first := s.members[0]
	err := first.run(ctx, bson.D{{Key: "replSetInitiate", Value: config}}, nil)
	if refusal, ok := errors.AsType[mongo.CommandError](err); !ok || refusal.Code != codeAlreadyInitialized {
		return err
	}
	return first.run(ctx, bson.D{{Key: "replSetReconfig", Value: config}, {Key: "force", Value: true}}, nil)
}

// elect succeeds once every member has its role. It calls an election, which would
// otherwise come only after the election timeout.
func (s *ReplicaSet) elect(ctx context.Context) error {
	hasPrimary := false
	for _, member := range s.members {
		role, err := member.hello(ctx)
		if err != nil {
			return err
		}
		if !role.Primary && !role.Secondary {
			return fmt.Errorf("%s is neither primary nor secondary", member.Address())
		}
		hasPrimary = hasPrimary || role.Primary
	}
	if hasPrimary {
		return nil
	}
	var err error
	if len(s.members) > 1 {
		err = s.members[0].run(ctx, bson.D{{Key: "replSetStepUp", Value: 1}}, nil)
	}
	return errors.Join(errors.New("no member is primary"), err)
}
