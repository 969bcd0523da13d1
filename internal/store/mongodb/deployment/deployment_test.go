package deployment_test

import (
	"os/exec"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestTheURICannotWeakenTheGuarantees(t *testing.T) {
	settings, err := deployment.Options("mongodb://db/?w=0&journal=false&readPreference=secondary&maxStalenessSeconds=90"+
		"&readConcernLevel=local&timeoutMS=5&retryWrites=true&retryReads=true&appName=other", "leased/test")
	if err != nil {
		t.Fatal(err)
	}
	for what, holds := range map[string]bool{
		"majority writes":   settings.WriteConcern.W == "majority" && *settings.WriteConcern.Journal,
		"primary reads":     settings.ReadPreference.Mode() == readpref.PrimaryMode,
		"majority reads":    settings.ReadConcern.Level == "majority",
		"no retries":        !*settings.RetryWrites && !*settings.RetryReads,
		"no client timeout": settings.Timeout == nil,
		"our name":          *settings.AppName == "leased/test",
	} {
		if !holds {
			t.Errorf("lost: %s", what)
		}
	}
}

func TestABadURIIsExplainedWithoutItsPassword(t *testing.T) {
	for uri, want := range map[string]string{
		"":                                     "is empty",
		"user:hunter2@db":                      "must start with mongodb://",
		"postgres://user:hunter2@db":           "must start with mongodb://",
		"mongodb://":                           "list of hosts",
		"mongodb://user:hunter2/db":            "list of hosts",
		"mongodb://user:hunter2@db:port":       "list of hosts",
		"mongodb://user:a@hunter2@db":          "percent-encode",
		"mongodb://user:a/hunter2@db":          "percent-encode",
		"mongodb://user:%hunter2@db":           "percent-encode",
		"mongodb://user:hunter2@db/?tls=maybe": "tls",
	} {
		_, err := deployment.Options(uri, "leased/test")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "%hu") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: want %q and no password, got %v", uri, want, err)
		}
	}
}

func connect(t *testing.T, uri string) (deployment.Info, error) {
	t.Helper()
	settings, err := deployment.Options(uri, "leased/test")
	if err != nil {
		t.Fatal(err)
	}
	client, info, err := deployment.Connect(t.Context(), settings)
	if err == nil {
		err = client.Disconnect(t.Context())
	}
	return info, err
}

// refusal waits for the expected error, since a server may still be starting.
func refusal(t *testing.T, uri, want string) {
	t.Helper()
	testbed.Eventually(t, uri+" to be refused with "+want, func() bool {
		_, err := connect(t, uri)
		if err == nil {
			t.Fatalf("%s was accepted", uri)
		}
		return strings.Contains(err.Error(), want)
	})
}

// startMongod starts a server that localmongo would not.
func startMongod(t *testing.T, args ...string) string {
	t.Helper()
	mongod, err := localmongo.Find(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	address := testbed.FreeAddress(t)
	_, port, _ := strings.Cut(address, ":")
	command := exec.Command(mongod, append(args,
		"--dbpath", t.TempDir(), "--port", port, "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25")...)
	command.Env = localmongo.Environment()
	testbed.StartProcess(t, command)
	return address
}

const impatient = "serverSelectionTimeoutMS=200"

func TestAReplicaSetIsAcceptedUnderItsOwnNameOnly(t *testing.T) {
	t.Parallel()
	if info, err := connect(t, testbed.Mongo(t)); err != nil || info.Sharded {
		t.Errorf("got %+v, %v", info, err)
	}
	refusal(t, testbed.Mongo(t)+"-typo&"+impatient, `the server belongs to "leased"`)
}

func TestAStandaloneServerIsRefused(t *testing.T) {
	t.Parallel()
	address := startMongod(t)
	refusal(t, "mongodb://"+address+"/?"+impatient, "restart it with --replSet")
	refusal(t, "mongodb://"+address+"/?replicaSet=rs0&"+impatient, "restart it with --replSet")
}

func TestASetThatWasNeverInitiatedIsRefused(t *testing.T) {
	t.Parallel()
	refusal(t, "mongodb://"+startMongod(t, "--replSet", "rs0")+"/?"+impatient, "not yet a member")
}

func TestAnAddressWithNoServerIsNamed(t *testing.T) {
	t.Parallel()
	address := testbed.FreeAddress(t)
	_, err := connect(t, "mongodb://user:hunter2@"+address+"/?"+impatient)
	if err == nil || !strings.Contains(err.Error(), "cannot reach MongoDB at "+address) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
