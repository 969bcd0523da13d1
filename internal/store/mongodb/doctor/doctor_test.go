package doctor

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func examine(t *testing.T, uri, database string) Report {
	t.Helper()
	report, err := Examine(t.Context(), uri, database)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func expect(t *testing.T, report Report, check string, status Status, phrase string) {
	t.Helper()
	for _, finding := range report {
		if finding.Check == check && finding.Status == status && strings.Contains(finding.Seen+" "+finding.Advice, phrase) {
			return
		}
	}
	var text strings.Builder
	_ = report.Print(&text)
	t.Errorf("want %s for %s, with %q, in\n%s", status, check, phrase, &text)
}

func administer(t *testing.T, client *mongo.Client, command string, argument any, rest bson.M) {
	t.Helper()
	document := bson.D{{Key: command, Value: argument}}
	for key, value := range rest {
		document = append(document, bson.E{Key: key, Value: value})
	}
	if err := client.Database("admin").RunCommand(t.Context(), document).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestASoundDeploymentPassesAndIsLeftUntouched(t *testing.T) {
	t.Parallel()
	database := testbed.Database(t)
	report := examine(t, testbed.Mongo(t), database)
	if report.Failed() {
		t.Errorf("failed: %v", report)
	}
	expect(t, report, "topology", Warning, "members with data: 1")
	expect(t, report, "journalling", OK, "")
	expect(t, report, "privileges", Warning, "no login")
	expect(t, report, "commands", OK, "")
	expect(t, report, "killSessions", OK, "")
	expect(t, report, "format", OK, "new")
	expect(t, report, "gateway", OK, "no live instance")
	expect(t, report, "change streams", OK, "")
	expect(t, report, "shortest TTL", Warning, "19s to outlast the election after a primary is killed, 35s")
	if names, err := testbed.Client(t).Database(database).ListCollectionNames(t.Context(), bson.D{}); err != nil || len(names) > 0 {
		t.Errorf("doctor left %v behind: %v", names, err)
	}
}

func TestALongConnectTimeoutCountsTowardsTheShortestTTL(t *testing.T) {
	t.Parallel()
	report := examine(t, withOption(testbed.Mongo(t), "connectTimeoutMS=30000"), testbed.Database(t))
	expect(t, report, "shortest TTL", Warning, "lower connectTimeoutMS")
}

func TestATTLIndexFailsOnlyWhereGenerationsLive(t *testing.T) {
	t.Parallel()
	database := testbed.Client(t).Database(testbed.Database(t))
	expire := func(collection string) {
		index := mongo.IndexModel{Keys: bson.M{"at": 1}, Options: options.Index().SetExpireAfterSeconds(0)}
		if _, err := database.Collection(collection).Indexes().CreateOne(t.Context(), index); err != nil {
			t.Fatal(err)
		}
	}
	expire("history")
	expect(t, examine(t, testbed.Mongo(t), database.Name()), "TTL indexes", OK, "")
	expire("fences")
	expect(t, examine(t, testbed.Mongo(t), database.Name()), "TTL indexes", Failure, `fences.dropIndex("at_1")`)
}

// expectUpgrade replaces the service's database with one of format 1, and switches it.
func expectUpgrade(t *testing.T, root *mongo.Client, service string) {
	t.Helper()
	database := root.Database("leased")
	if err := database.Drop(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := database.Collection("meta").InsertOne(t.Context(), bson.M{"_id": "meta", "format": 1, "floor": 7}); err != nil {
		t.Fatal(err)
	}
	expect(t, examine(t, service, "leased"), "format", Warning, "leased upgrade")
	if _, err := mongodb.Upgrade(t.Context(), serviceConfig(t, service)); err != nil {
		t.Fatal(err)
	}
	expect(t, examine(t, service, "leased"), "format", OK, "2")
}

func TestANewerFormatFails(t *testing.T) {
	t.Parallel()
	database := testbed.Client(t).Database(testbed.Database(t))
	if _, err := database.Collection("meta").InsertOne(t.Context(), bson.M{"_id": "meta", "format": 3}); err != nil {
		t.Fatal(err)
	}
	expect(t, examine(t, testbed.Mongo(t), database.Name()), "format", Failure, "newer leased")
}

func TestALockedDownDeployment(t *testing.T) {
	t.Parallel()
	set := startSet(t, localmongo.Options{Args: securityArguments(t)})
	root := createRoot(t, set.URI())
	createServiceUser(t, root)
	service := as("service", set.URI())

	t.Run("an abandoned transaction is killed without inprog", func(t *testing.T) {
		expectOrphanKilled(t, service)
	})
	t.Run("the least privilege is enough, and hidden settings are unknown", func(t *testing.T) {
		report := examine(t, service, "leased")
		expect(t, report, "privileges", OK, "reach bank.payments")
		expect(t, report, "commands", OK, "")
		expect(t, report, "killSessions", OK, "")
		expect(t, report, "TTL indexes", OK, "")
		expect(t, report, "journalling", Warning, "clusterMonitor")
		if report.Failed() {
			t.Errorf("failed: %v", report)
		}
	})
	t.Run("the role is enough for an upgrade", func(t *testing.T) { expectUpgrade(t, root, service) })
	t.Run("a gateway needs more actions", func(t *testing.T) {
		const actions = "find, createIndex, listIndexes, changeStream on bank.payments"
		expect(t, examine(t, service, "leased"), "gateway", OK, "would need "+actions)
		heartbeat := bson.M{"format": 2, "at": time.Now().Add(time.Hour), "gateway": "one:7422"}
		if _, err := root.Database("leased").Collection("leases").InsertOne(t.Context(), heartbeat); err != nil {
			t.Fatal(err)
		}
		expect(t, examine(t, service, "leased"), "gateway", Warning, "lacks "+actions)
		runDocumented(t, root, "collStats")
		expect(t, examine(t, service, "leased"), "gateway", OK, "at one:7422")
	})
	t.Run("missing privileges are named", func(t *testing.T) {
		report := examine(t, service, "other")
		expect(t, report, "privileges", Failure, "lacks: find, insert")
		expect(t, report, "change streams", Failure, "not authorized")
		expect(t, report, "round trip", Failure, "cannot commit")
		expect(t, report, "TTL indexes", Warning, "unknown")
	})
	t.Run("a missing or wrong login is explained", func(t *testing.T) {
		for uri, want := range map[string]string{set.URI(): "requires a login", as("nobody", set.URI()): "refused the credentials"} {
			if _, err := Examine(t.Context(), uri, "leased"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("want %q and no password, got %v", want, err)
			}
		}
	})
	t.Run("killSessions is refused", func(t *testing.T) {
		administer(t, root, "configureFailPoint", "failCommand", bson.M{
			"mode": bson.M{"times": 1}, "data": bson.M{"failCommands": bson.A{"killSessions"}, "errorCode": 13},
		})
		expect(t, examine(t, service, "leased"), "killSessions", Warning, "stays safe")
	})
	t.Run("unjournalled majorities and slow elections", func(t *testing.T) {
		administer(t, root, "replSetReconfig", bson.M{
			"_id": "leased", "version": 2, "members": bson.A{bson.M{"_id": 0, "host": set.Members()[0].Address()}},
			"writeConcernMajorityJournalDefault": false, "settings": bson.M{"electionTimeoutMillis": 20000},
		}, nil)
		// After such a change, majority reads wait for the next write.
		administer(t, root, "appendOplogNote", 1, bson.M{"data": bson.M{"note": "reconfigured"}})
		report := examine(t, as("root", set.URI()), "leased")
		expect(t, report, "privileges", OK, "every database")
		expect(t, report, "journalling", Failure, "rs.reconfig()")
		expect(t, report, "shortest TTL", Warning, "51s after one freezes")
	})
}

func TestTopologyWarnsUnlessAnyOneMemberMayFail(t *testing.T) {
	for _, c := range []struct {
		electable, passive, arbiters int
		want                         Status
	}{
		{1, 0, 0, Warning}, {2, 0, 0, Warning}, {2, 0, 1, Warning}, {1, 2, 0, Warning},
		{3, 0, 0, OK}, {2, 1, 0, OK}, {4, 0, 1, OK},
	} {
		set := membership{Electable: make([]string, c.electable), Passive: make([]string, c.passive), Arbiters: make([]string, c.arbiters)}
		if got := set.judge().Status; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTheAdviceOnElectionsIsEnoughForTheDefaultTTL(t *testing.T) {
	for _, c := range []struct {
		election, catchUp int64
		want              Status
		phrase            string
	}{
		{10000, -1, Warning, "or set catchUpTimeoutMillis to 5000"},
		{10000, 5000, OK, "30s after one freezes"},
		{20000, 5000, Warning, "or lower electionTimeoutMillis"},
		// However quick the election, the secondaries are slow to leave a frozen primary.
		{1000, 1000, OK, "5s to outlast the election after a primary is killed, 30s after one freezes"},
	} {
		settings := electionSettings{ElectionMillis: c.election, CatchUpMillis: c.catchUp, HeartbeatMillis: 2000, HeartbeatTimeoutSeconds: 10}
		expect(t, Report{settings.judge(3 * time.Second)}, "", c.want, c.phrase)
	}
}
