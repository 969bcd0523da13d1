package localmongo

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func start(t *testing.T, settings Options) (*ReplicaSet, *mongo.Collection) {
	t.Helper()
	settings.Progress = os.Stderr
	set, err := Start(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	client, err := mongo.Connect(options.Client().ApplyURI(set.URI() + "&w=majority"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = client.Disconnect(t.Context())
		if err := set.Stop(); err != nil {
			t.Error(err)
		}
	})
	return set, client.Database("test").Collection("notes")
}

func insert(t *testing.T, notes *mongo.Collection) {
	t.Helper()
	if _, err := notes.InsertOne(t.Context(), bson.M{}); err != nil {
		t.Fatal(err)
	}
}

func TestThreeMembersOutliveOneAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	set, notes := start(t, Options{Members: 3, ElectionTimeout: time.Second})
	insert(t, notes)

	member := set.Members()[2]
	address, pid := member.Address(), member.PID()
	member.Kill()
	insert(t, notes)
	if err := member.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	if member.Address() != address || member.PID() == pid {
		t.Errorf("process %d on %s came back as %d on %s", pid, address, member.PID(), member.Address())
	}

	if err := set.Stop(); err != nil {
		t.Fatal(err)
	}
	for _, member := range set.Members() {
		select {
		case <-member.Exited():
		default:
			t.Errorf("%s is still running", member.Address())
		}
	}
	if _, err := os.Stat(set.options.Dir); !os.IsNotExist(err) {
		t.Errorf("the temporary directory is still there: %v", err)
	}
}

func TestDataSurvivesARestartOnAnotherPort(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, notes := start(t, Options{Dir: dir})
	insert(t, notes)
	if _, err := Start(t.Context(), Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), "in use by another process") {
		t.Errorf("a second start in the same directory gave %v", err)
	}

	// Keeping the reservation stands for another program that has taken the port.
	first.members[0].shutDown()
	if err := first.lock.Unlock(); err != nil {
		t.Fatal(err)
	}
	second, notes := start(t, Options{Dir: dir})
	if second.URI() == first.URI() {
		t.Errorf("both runs have the URI %s", first.URI())
	}
	insert(t, notes)
	if count, err := notes.CountDocuments(t.Context(), bson.M{}); count != 2 {
		t.Errorf("found %d of 2 documents: %v", count, err)
	}
}

func TestAFailedStartQuotesMongod(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), Options{Args: []string{"--no-such-flag"}})
	if err == nil || !strings.Contains(err.Error(), "no-such-flag") {
		t.Errorf("got %v", err)
	}
}

func TestAPortIsGivenOutOnlyWhileItIsFree(t *testing.T) {
	t.Parallel()
	held, err := ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	getsHeld := func() bool {
		port, err := reservePort(held.number)
		if err != nil {
			t.Fatal(err)
		}
		defer port.Release()
		return port.number == held.number
	}
	if getsHeld() {
		t.Error("a reserved port was given out")
	}
	listener, err := net.Listen("tcp", held.Address())
	if err != nil {
		t.Fatalf("the reservation hinders its own server: %v", err)
	}
	defer listener.Close()
	held.Release()
	if getsHeld() {
		t.Error("a port with a listener was given out")
	}
}
