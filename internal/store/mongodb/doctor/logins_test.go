package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

// securityArguments turn logins on, in mongod and mongos alike.
func securityArguments(t *testing.T) []string {
	t.Helper()
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte("membersonly"), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"--keyFile", keyFile, "--setParameter=enableTestCommands=1", "--setParameter=scramSHA256IterationCount=5000"}
}

// startSet starts a replica set that ends no abandoned transaction by itself.
func startSet(t *testing.T, settings localmongo.Options) *localmongo.ReplicaSet {
	t.Helper()
	settings.Args = append(settings.Args, "--setParameter=transactionLifetimeLimitSeconds=3600")
	set, err := localmongo.Start(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = set.Stop() })
	return set
}

func as(user, uri string) string { return strings.Replace(uri, "://", "://"+user+":hunter2@", 1) }

func withOption(uri, option string) string {
	if strings.Contains(uri, "?") {
		return uri + "&" + option
	}
	return uri + "?" + option
}

func connect(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client
}

func createRoot(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	administer(t, connect(t, uri), "createUser", "root", bson.M{"pwd": "hunter2", "roles": bson.A{"root"}})
	return connect(t, as("root", uri))
}

// runDocumented runs the first command that has a word, exactly as the page on security gives it.
func runDocumented(t *testing.T, root *mongo.Client, word string) {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	var command bson.D
	text := regexp.MustCompile("(?m)^\\{[^`]*\"" + word + "\"[^`]*").Find(page)
	if err := bson.UnmarshalExtJSON(text, false, &command); err != nil {
		t.Fatalf("%s in docs/security.md: %v", word, err)
	}
	if err := root.Database("admin").RunCommand(t.Context(), command).Err(); err != nil {
		t.Fatal(err)
	}
}

func createServiceUser(t *testing.T, root *mongo.Client) {
	t.Helper()
	runDocumented(t, root, "createRole")
	administer(t, root, "createUser", "service", bson.M{"pwd": "hunter2", "roles": bson.A{"leased"}})
}
