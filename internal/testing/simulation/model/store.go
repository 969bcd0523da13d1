package model

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/testing/simulation/scheduler"
)

// These are package mongodb's.
const (
	commitTimeout  = 3 * time.Second
	heartbeatRetry = 100 * time.Millisecond
	endingAge      = 20 * time.Millisecond
	sweepPause     = 100 * time.Millisecond
)

// Trouble is what is wrong between an instance and the database.
type Trouble int

const (
	// None is a working link.
	None Trouble = iota
	// Cut lets nothing through, not even an abort.
	Cut
	// LostCommits loses commits, or their replies.
	LostCommits
	// LostReplies applies each commit and loses its reply.
	LostReplies
	// LateCommits delivers commits up to MaxCommitDelay late, perhaps after their callers have given up.
	LateCommits
	// SlowCommits delivers commits up to slowCommitDelay late, which is too little to look like an outage.
	SlowCommits
	// HeldStream keeps the change streams waiting.
	HeldStream
)

// MaxCommitDelay bounds LateCommits.
const MaxCommitDelay = 4 * time.Second

const slowCommitDelay = 300 * time.Millisecond

var errUnreachable = errors.New("the primary did not answer")

// Store is one instance's connection. Only tasks of its process may call what can wait.
type Store struct {
	Trouble Trouble

	database *Database
	process  *scheduler.Process
	instance string

	// primary is the member that it talks to.
	primary   *primary
	elections int64
	latency   time.Duration

	// sweeping says that a task is killing orphans, and sweepWanted that it must look again.
	sweeping, sweepWanted bool
	ending                []string
}

var _ store.Store = (*Store)(nil)

// Connect opens a store, which writes heartbeats for as long as its process runs.
func (d *Database) Connect(process *scheduler.Process, instance string) *Store {
	s := &Store{database: d, process: process, instance: instance}
	s.FindPrimary()
	process.Go(s.writeHeartbeats)
	return s
}

// FindPrimary ends the store's use of a deposed primary.
func (s *Store) FindPrimary() {
	if s.primary != s.database.primary {
		s.primary = s.database.primary
		s.elections++
	}
}

// Instance implements store.Store.
func (s *Store) Instance() string { return s.instance }

// Epoch implements store.Store.
func (s *Store) Epoch() int64 { return 1 }

// Format implements store.Store.
func (s *Store) Format() store.Format { return store.Format2 }

// Elections implements store.Store.
func (s *Store) Elections() int64 { return s.elections }

// Latency implements store.Store.
func (s *Store) Latency() time.Duration { return s.latency }

// Prepare implements store.Store.
func (s *Store) Prepare(context.Context) error { return s.reach(store.AttemptTimeout) }

// reach is one round trip. Over a cut link it fails after the limit.
func (s *Store) reach(limit time.Duration) error {
	s.process.Pause(s.database.roundTrip())
	if s.Trouble == Cut {
		s.process.Pause(limit)
		return errUnreachable
	}
	return nil
}

func (s *Store) deposed() bool { return s.primary != s.database.primary }

// Now implements store.Store, by writing a heartbeat.
func (s *Store) Now(context.Context) (store.Time, error) {
	start := s.process.Now()
	if err := s.reach(commitTimeout); err != nil {
		return 0, err
	}
	if s.deposed() {
		s.process.Pause(s.database.between(0, commitTimeout))
		return 0, errUnreachable
	}
	at := s.database.commit(nil, []*store.Notice{{Kind: store.PeerHeartbeat, Instance: s.instance}})
	s.process.Pause(s.database.roundTrip())
	s.latency = s.process.Now().Sub(start)
	return at, nil
}

func (s *Store) writeHeartbeats() {
	for pause := store.HeartbeatInterval; ; {
		s.process.Pause(pause)
		pause = heartbeatRetry
		if _, err := s.Now(context.Background()); err == nil {
			pause = store.HeartbeatInterval - s.latency
		}
	}
}

// Unblock implements store.Store.
func (s *Store) Unblock(ending string) {
	if ending != "" {
		s.ending = append(s.ending, ending)
	}
	s.sweepWanted = true
	if !s.sweeping {
		s.sweeping = true
		s.process.Go(s.sweepOrphans)
	}
}

func (s *Store) sweepOrphans() {
	for s.sweepWanted {
		ending := s.ending
		s.ending = nil
		s.sweepWanted = false
		s.killOrphans(ending)
		s.process.Pause(sweepPause)
	}
	s.sweeping = false
}

// killOrphans takes as long as package mongodb does, which looks twice at an idle transaction.
func (s *Store) killOrphans(ending []string) {
	if s.reach(store.AttemptTimeout) != nil || s.deposed() {
		return
	}
	now := s.database.clock.Now()
	var idle []*transaction
	for _, t := range slices.Clone(s.database.open) {
		doomed := slices.ContainsFunc(t.under, func(name string) bool { return slices.Contains(ending, name) })
		if t.busyUntil > now && now-t.began >= endingAge && doomed {
			t.abort()
		} else if now-t.busyUntil >= store.OrphanAge {
			idle = append(idle, t)
		}
	}
	if len(idle) == 0 {
		return
	}
	s.process.Pause(sweepPause)
	if s.reach(store.AttemptTimeout) != nil {
		return
	}
	for _, t := range idle {
		if t.busyUntil < now {
			t.abort()
		}
	}
}
