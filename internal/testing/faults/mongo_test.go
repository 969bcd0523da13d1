//go:build faults

package faults

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// quickElections keeps failovers short, so that a run holds many of them.
const quickElections = 2 * time.Second

// database is a MongoDB deployment, with a client that no fault is aimed at.
type database struct {
	t   *testing.T
	uri string
	// servers are the addresses that a driver dials; members is empty behind mongos.
	servers []string
	members []*localmongo.Member
	client  *mongo.Client
}

func mongod(t *testing.T) string {
	t.Helper()
	find := func() (string, error) { return localmongo.Find(t.Context(), os.Stderr) }
	if *mongoVersion != "" {
		find = func() (string, error) { return localmongo.Install(t.Context(), *mongoVersion, os.Stderr) }
	}
	path, err := find()
	must(t, err)
	return path
}

func startReplicaSet(t *testing.T, settings localmongo.Options) *database {
	t.Helper()
	settings.Mongod = mongod(t)
	settings.Args = append(settings.Args, "--setParameter=enableTestCommands=1")
	set, err := localmongo.Start(t.Context(), settings)
	must(t, err)
	t.Cleanup(func() {
		// The data is thrown away, and a clean stop can take many seconds.
		for _, member := range set.Members() {
			member.Kill()
		}
		must(t, set.Stop())
	})
	d := connect(t, set.URI())
	for _, member := range set.Members() {
		d.members, d.servers = append(d.members, member), append(d.servers, member.Address())
	}
	return d
}

func oneMember(t *testing.T) *database { return startReplicaSet(t, localmongo.Options{}) }

func threeMembers(t *testing.T) *database {
	return startReplicaSet(t, localmongo.Options{Members: 3, ElectionTimeout: quickElections})
}

func connect(t *testing.T, uri string) *database {
	t.Helper()
	settings, err := deployment.Options(uri, "faults")
	must(t, err)
	client, err := mongo.Connect(settings)
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return &database{t: t, uri: uri, client: client}
}

// command runs an administrative command given as keys and values in turn.
func (d *database) command(fields ...any) (bson.Raw, error) {
	var command bson.D
	for i := 0; i < len(fields); i += 2 {
		command = append(command, bson.E{Key: fields[i].(string), Value: fields[i+1]})
	}
	ctx, cancel := context.WithTimeout(d.t.Context(), 30*time.Second)
	defer cancel()
	return d.client.Database("admin").RunCommand(ctx, command).Raw()
}

// administer repeats a command until it succeeds.
func (d *database) administer(fields ...any) bson.Raw {
	d.t.Helper()
	for start := time.Now(); ; pause(d.t.Context(), 200*time.Millisecond) {
		reply, err := d.command(fields...)
		if err == nil {
			return reply
		}
		if time.Since(start) > recovery {
			d.t.Fatalf("%s: %v", fields[0], err)
		}
	}
}

// roles finds the primary and the other members.
func (d *database) roles() (primary *localmongo.Member, others []*localmongo.Member) {
	d.t.Helper()
	address := d.administer("hello", 1).Lookup("me").StringValue()
	for _, member := range d.members {
		if member.Address() == address {
			primary = member
		} else {
			others = append(others, member)
		}
	}
	return primary, others
}

// awaitMembers waits for a primary that every other member follows, and has caught up with.
// A restarted member is a secondary long before that, and makes a read through the gateway wait.
func (d *database) awaitMembers() {
	d.t.Helper()
	var goal bson.Timestamp
	d.await("every member to be well", func() bool {
		const primary, secondary = 1, 2
		var status struct {
			Members []struct {
				State  int
				Optime struct{ TS bson.Timestamp }
			}
		}
		must(d.t, bson.Unmarshal(d.administer("replSetGetStatus", 1), &status))
		states := map[int]int{}
		for _, member := range status.Members {
			states[member.State]++
			if member.State == primary && goal.IsZero() {
				goal = member.Optime.TS
			}
		}
		for _, member := range status.Members {
			if member.Optime.TS.Before(goal) {
				return false
			}
		}
		return states[primary] == 1 && states[secondary] == len(d.members)-1
	})
}

func (d *database) signal(signal syscall.Signal, members ...*localmongo.Member) {
	d.t.Helper()
	for _, member := range members {
		must(d.t, syscall.Kill(member.PID(), signal))
	}
}

func (d *database) restart(member *localmongo.Member) {
	d.t.Helper()
	must(d.t, member.Restart(d.t.Context()))
}

func (d *database) readAll(collection *mongo.Collection, into any) {
	d.t.Helper()
	d.await("a read of "+collection.Name(), func() bool {
		cursor, err := collection.Find(d.t.Context(), bson.M{}, options.Find().SetBatchSize(10000))
		return err == nil && cursor.All(d.t.Context(), into) == nil
	})
}

func (d *database) await(what string, condition func() bool) {
	d.t.Helper()
	testbed.Eventually(d.t, what, condition)
}
