//go:build conformance

package conformance

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

// Each job does a round of steps for each line of its input, and prints a line with the
// outcome or the error's codeName of each: a findAndModify, an update with arrayFilters, a
// transaction that reads and then writes, and the insert of a duplicate.
func TestDriversWorkUnchangedUntilTheTenureEnds(t *testing.T) {
	t.Parallel()
	const working = "90 1 90 duplicate"
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)))
	for driver, want := range map[string]string{"go": working, "python": working, "java": working, "typescript": working + " version-1"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			database := testbed.Database(t)
			_, err := testbed.Client(t).Database(database).Collection("accounts").InsertOne(t.Context(), bson.D{
				{Key: "_id", Value: 1}, {Key: "balance", Value: 100},
				{Key: "items", Value: bson.A{bson.M{"sku": "a"}, bson.M{"sku": "b"}}},
			})
			must(t, err)
			job := startJob(t, service, driver, database)

			equal(t, "the outcomes within the tenure", job.round(), want)
			accounts, ledger := stored(t, database, "accounts"), stored(t, database, "ledger")
			equal(t, "the accounts", accounts, `{"_id":1,"balance":90,"items":[{"sku":"a"},{"sku":"b","count":5}]}`)
			equal(t, "the ledger's entries", strings.Count(ledger, `"balance":90`), 1)

			service.EndTenure(driver)
			equal(t, "the outcomes after the tenure", job.round(), regexp.MustCompile(`\S+`).ReplaceAllString(want, "StaleGeneration"))
			must(t, job.input.Close())
			equal(t, "the exit code of run", job.Wait(), 124)
			equal(t, "the accounts after the tenure", stored(t, database, "accounts"), accounts)
			equal(t, "the ledger after the tenure", stored(t, database, "ledger"), ledger)
		})
	}
}

func TestMongoimportWorksUntilTheTenureEnds(t *testing.T) {
	t.Parallel()
	service, database := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t))), testbed.Database(t)
	lease, err := service.Client().Acquire(t.Context(), "import")
	must(t, err)
	uri, err := lease.FencedURI(t.Context(), database)
	must(t, err)
	program := built(t, "../../.tools/mongo-tools/bin/mongoimport", "make -C sdk mongo-tools")
	load := func(mode, documents string) (string, error) {
		command := exec.CommandContext(t.Context(), program, "--uri", uri, "--collection", "prices", "--mode", mode)
		command.Stdin = strings.NewReader(documents)
		output, err := command.CombinedOutput()
		return string(output), err
	}

	for _, step := range []struct{ mode, documents, report string }{
		// It inserts in any order, so the duplicate comes in an import of its own.
		{"insert", `{"_id":1,"price":1}`, "1 document(s) imported successfully. 0 document(s) failed"},
		{"insert", `{"_id":1,"price":9} {"_id":2,"price":2}`, "1 document(s) imported successfully. 1 document(s) failed"},
		{"upsert", `{"_id":2,"price":4} {"_id":3,"price":3}`, "2 document(s) imported successfully. 0 document(s) failed"},
	} {
		if output, err := load(step.mode, step.documents); err != nil || !strings.Contains(output, step.report) {
			t.Fatalf("%s within the tenure: error %v, output:\n%s", step.mode, err, output)
		}
	}
	service.EndTenure("import")
	for _, mode := range []string{"insert", "upsert"} {
		if output, err := load(mode, `{"_id":4}`); err == nil || !strings.Contains(output, "StaleGeneration") {
			t.Errorf("%s after the tenure: error %v, output:\n%s", mode, err, output)
		}
	}
	equal(t, "the prices", stored(t, database, "prices"), `{"_id":1,"price":1}{"_id":2,"price":4}{"_id":3,"price":3}`)
}

// job is a driver's program under `leasectl run --uri-env`.
type job struct {
	*testbed.Process
	t      *testing.T
	input  io.WriteCloser
	output string
}

func startJob(t *testing.T, service *leasedtest.Server, driver, database string) *job {
	t.Helper()
	// No renewal comes in time to tell run of the end, as when its machine is paused.
	command := exec.Command(testbed.Build(t, "cmd/leasectl"), "run", driver, "--ttl", longTTL.String(), "--uri-env", "MONGODB_URI", "--", jobProgram(t, driver))
	command.Env = append(os.Environ(), "LEASED_ENDPOINTS="+service.Endpoints()[0],
		fmt.Sprintf("MONGODB_URI=mongodb://app:secret@%s/%s?replicaSet=rs0&authSource=admin&w=1&appName=job", testbed.FreeAddress(t), database))
	input, err := command.StdinPipe()
	must(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "outcomes"))
	must(t, err)
	defer func() { must(t, output.Close()) }()
	command.Stdout = output
	return &job{Process: testbed.StartProcess(t, command), t: t, input: input, output: output.Name()}
}

func jobProgram(t *testing.T, driver string) string {
	t.Helper()
	if driver == "go" {
		return testbed.Build(t, "sdk/conformance/gojob")
	}
	return built(t, filepath.Join("..", driver, "build", "job"), "make -C sdk/"+driver+" worker")
}

// round has the job do its steps, and returns their outcomes.
func (j *job) round() string {
	j.t.Helper()
	lines := func() []string {
		text, err := os.ReadFile(j.output)
		must(j.t, err)
		return slices.Collect(strings.Lines(string(text)))
	}
	before := len(lines())
	_, err := io.WriteString(j.input, "\n")
	must(j.t, err)
	testbed.Eventually(j.t, "the job's outcomes", func() bool {
		if j.Exited() {
			j.t.Fatal("the job has ended")
		}
		after := lines()
		return len(after) > before && strings.HasSuffix(after[before], "\n")
	})
	return strings.TrimSpace(lines()[before])
}

// stored gives a collection's documents as JSON, read without the gateway.
func stored(t *testing.T, database, collection string) string {
	t.Helper()
	cursor, err := testbed.Client(t).Database(database).Collection(collection).Aggregate(t.Context(), bson.A{bson.M{"$sort": bson.M{"_id": 1}}})
	must(t, err)
	var documents []bson.Raw
	must(t, cursor.All(t.Context(), &documents))
	var text strings.Builder
	for _, document := range documents {
		encoded, err := bson.MarshalExtJSON(document, false, false)
		must(t, err)
		text.Write(encoded)
	}
	return text.String()
}
