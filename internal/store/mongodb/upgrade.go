package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/store"
)

const (
	// switchPoll is how often an instance reads the format, until the switch.
	switchPoll = 400 * time.Millisecond
	// switchNotice is how long Upgrade gives instances to notice each of its two steps.
	switchNotice = time.Second
	// guardTries allows for instances that are slow to notice, and write outdated documents.
	guardTries = 10
)

var (
	// ErrNoDatabase says that no instance has used the database.
	ErrNoDatabase = errors.New("leased has stored nothing there: check --database; a new one needs no upgrade")
	// ErrOlderInstance says that an instance that knows only format 1 is live.
	ErrOlderInstance = errors.New("an older instance is running on it: replace or stop every one first")
)

// Upgrade switches a database to format 2 while instances of this program serve from
// it, and reports whether there was anything to do. It is safe to interrupt and to run again.
func Upgrade(ctx context.Context, config Config) (bool, error) {
	s, err := connect(ctx, config)
	if err != nil {
		return false, err
	}
	defer s.Close()
	_, err = s.readMeta(ctx)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return false, fmt.Errorf("cannot upgrade the database %q: %w", config.Database, ErrNoDatabase)
	}
	// Prepare meets any other error too, and explains it.
	if err := s.Prepare(ctx); err != nil {
		return false, err
	}
	if s.Format() == newestFormat {
		return false, nil
	}
	if err := s.checkSwitch(ctx); err != nil {
		return false, fmt.Errorf("cannot upgrade the database %q: %w", config.Database, err)
	}
	if err := s.switchFormat(ctx); err != nil {
		return false, fmt.Errorf("the upgrade of the database %q is not finished, so run it again: %w", config.Database, err)
	}
	return true, nil
}

func (s *Store) checkSwitch(ctx context.Context) error {
	if _, err := s.openTransactions(ctx); err != nil {
		return fmt.Errorf("cannot look for abandoned transactions (see killSessions in `leased doctor`): %w", err)
	}
	live, err := s.anyLive(ctx, bson.M{"_id": anyInstance(), formatField: nil})
	if live {
		return ErrOlderInstance
	}
	return err
}

func (s *Store) switchFormat(ctx context.Context) error {
	begin := bson.M{"$set": bson.M{formatField: newestFormat, switchingField: true}}
	if err := s.announce(ctx, bson.M{formatField: store.Format1}, begin); err != nil {
		return err
	}
	for _, guard := range guards() {
		if err := s.mendAndRaise(ctx, guard); err != nil {
			return fmt.Errorf("build the index %s: %w", guard.name, err)
		}
	}
	if err := s.awaitNoOrphans(ctx); err != nil {
		return err
	}
	if err := s.create(ctx, pagesCollection, nil); err != nil {
		return fmt.Errorf("create the collection %s: %w", pagesCollection, err)
	}
	if err := s.indexJobs(ctx); err != nil {
		return fmt.Errorf("build the index %s: %w", jobsIndex, err)
	}
	return s.announce(ctx, bson.M{}, bson.M{"$unset": bson.M{switchingField: true}})
}

// announce updates the meta document if it matches, and lets running instances notice.
func (s *Store) announce(ctx context.Context, filter, update bson.M) error {
	// A frozen purge has the document locked.
	if err := s.awaitNoOrphans(ctx); err != nil {
		return err
	}
	filter["_id"] = metaID
	if _, err := s.own.Collection(metaCollection).UpdateOne(ctx, filter, update); err != nil {
		return err
	}
	return sleep(ctx, switchNotice)
}

func (s *Store) mendAndRaise(ctx context.Context, g guard) (err error) {
	for range guardTries {
		if err := s.mend(ctx, g); err != nil {
			return err
		}
		if err := s.awaitNoOrphans(ctx); err != nil {
			return err
		}
		err = s.raise(ctx, g)
		if number := code(err); number != codeNotAPlace && number != store.CodeDuplicateKey {
			return err
		}
	}
	return fmt.Errorf("an instance keeps writing format 1: %w", err)
}

// awaitNoOrphans comes before each index build. While a build waits for an abandoned
// transaction, no other can use its collection, and holders would lose their leases.
func (s *Store) awaitNoOrphans(ctx context.Context) error {
	for warned := false; ; {
		open, err := s.openTransactions(ctx)
		if err != nil || !slices.ContainsFunc(open, openTransaction.idle) {
			return err
		}
		if err := s.killOrphans(ctx, nil); err != nil && !warned {
			warned = true
			s.config.Telemetry.Logger.Warn("waiting up to 90 s for MongoDB to end an abandoned transaction", "error", err)
		}
		if err := sleep(ctx, sweepPause); err != nil {
			return err
		}
	}
}

// followSwitch lets a running instance notice Upgrade.
func (s *Store) followSwitch(ctx context.Context) {
	for sleep(ctx, switchPoll) == nil {
		known := s.meta.Load()
		if known.settled() == newestFormat {
			continue // A restore may yet take it back.
		}
		reading, cancel := context.WithTimeout(ctx, store.AttemptTimeout)
		stored, err := s.readMeta(reading)
		cancel()
		// A failure shows as a late heartbeat, and another epoch is for Prepare to take in.
		if err != nil || stored.Epoch != known.Epoch || stored.Format < known.Format {
			continue
		}
		if s.meta.CompareAndSwap(known, stored) && stored.settled() == newestFormat {
			s.config.Telemetry.Logger.Info("the database has been switched", "format", int(newestFormat))
		}
	}
}
