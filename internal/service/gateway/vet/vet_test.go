package vet

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// testReach may write bank.rows and read bank.rates. Its other rules would open the closed databases, if any rule could.
func testReach(t testing.TB) access.Reach {
	writes, err := access.ParseWritePolicy([]string{"job=bank.rows", "job=l*.*", "other=bank.secrets"})
	if err != nil {
		t.Fatal(err)
	}
	reads, err := access.ParseReadPolicy([]string{"job=bank.rates", "job=a*.*", "job=c*.*", "other=*.*"})
	if err != nil {
		t.Fatal(err)
	}
	return access.NewReach([]string{"job"}, "leased", writes, reads)
}

func command(t testing.TB, database, text string) protocol.Command {
	t.Helper()
	var body bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &body); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return protocol.NewCommand(database, body)
}

func codeOf(t testing.TB, command protocol.Command) protocol.Code {
	t.Helper()
	_, err := Command(command, testReach(t))
	if err == nil {
		return passes
	}
	failure, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		t.Fatalf("%v is not a protocol.Error", err)
	}
	return failure.Code
}

func want(t *testing.T, code protocol.Code, database string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if got := codeOf(t, command(t, database, text)); got != code {
			t.Errorf("in %s, %s gave %v, want %v", database, text, got, code)
		}
	}
}

var passes protocol.Code

// readings lists every way to read the collection %q.
func readings() []string {
	texts := []string{
		`{"find": %q}`, `{"count": %q}`, `{"distinct": %q, "key": "a"}`, `{"aggregate": %q, "pipeline": []}`,
		`{"listIndexes": %q}`, `{"collStats": %q}`, `{"collstats": %q}`, `{"aggregate": %q, "pipeline": [{"$changeStream": {}}]}`,
		`{"explain": {"find": %q}}`, `{"explain": {"aggregate": %q, "pipeline": []}}`,
	}
	stages := []string{
		`{"$lookup": {"from": %q, "as": "a", "localField": "a", "foreignField": "a"}}`,
		`{"$graphLookup": {"from": %q, "as": "a"}}`, `{"$unionWith": %q}`, `{"$unionWith": {"coll": %q}}`,
	}
	nestings := []string{
		`_`, `{"$facet": {"first": [], "second": [{"$limit": 1}, _]}}`, `{"$lookup": {"from": "rows", "as": "a", "pipeline": [_]}}`,
		`{"$lookup": {"as": "a", "pipeline": [{"$documents": []}, _]}}`, `{"$unionWith": {"coll": "rows", "pipeline": [_]}}`,
	}
	commands := []string{
		`{"aggregate": "rows", "pipeline": [_]}`, `{"aggregate": 1, "pipeline": [{"$documents": []}, _]}`,
		`{"aggregate": "rows", "pipeline": [_, {"$merge": "rows"}]}`, `{"aggregate": "rows", "pipeline": [{"$changeStream": {}}, _]}`,
		`{"explain": {"aggregate": "rows", "pipeline": [_]}}`, `{"update": "rows", "updates": [{"q": {}, "u": [_]}]}`,
		`{"findAndModify": "rows", "update": [_]}`, `{"bulkWrite": 1, "nsInfo": [{"ns": "bank.rows"}], "ops": [{"update": 0, "updateMods": [_]}]}`,
	}
	for _, outer := range commands {
		for _, first := range nestings {
			for _, second := range nestings {
				for _, stage := range stages {
					text := outer
					for _, inner := range []string{first, second, stage} {
						text = strings.Replace(text, "_", inner, 1)
					}
					texts = append(texts, text)
				}
			}
		}
	}
	return texts
}

// writings lists every way to write the collection %s of the command's database.
var writings = []string{
	`{"insert": "%s", "documents": []}`, `{"update": "%s", "updates": []}`, `{"delete": "%s", "deletes": []}`,
	`{"findAndModify": "%s"}`, `{"findandmodify": "%s"}`, `{"explain": {"delete": "%s", "deletes": []}}`,
	`{"bulkWrite": 1, "ops": [], "nsInfo": [{"ns": "bank.rows"}, {"ns": "bank.%s"}]}`,
	`{"aggregate": "rows", "pipeline": [{"$merge": "%s"}]}`, `{"aggregate": "rows", "pipeline": [{"$merge": {"into": "%s"}}]}`,
	`{"aggregate": "rows", "pipeline": [{"$merge": {"into": {"coll": "%s"}}}]}`,
	`{"aggregate": "rows", "pipeline": [{"$merge": {"into": {"db": "bank", "coll": "%s"}}}]}`,
	`{"create": "%s"}`, `{"createIndexes": "%s"}`, `{"createSearchIndexes": "%s"}`,
}

func TestThePolicyGovernsEveryWayToNameACollection(t *testing.T) {
	for _, text := range readings() {
		want(t, passes, "bank", fmt.Sprintf(text, "rows"), fmt.Sprintf(text, "rates"))
		want(t, protocol.Unauthorized, "bank", fmt.Sprintf(text, "secrets"), fmt.Sprintf(text, "Rows"), fmt.Sprintf(text, ""))
	}
	for _, text := range writings {
		want(t, passes, "bank", fmt.Sprintf(text, "rows"))
		for _, name := range []string{"rates", "secrets", `rows\u0000`, "rows.more"} {
			want(t, protocol.Unauthorized, "bank", fmt.Sprintf(text, name))
		}
	}
}

func TestNoRuleOpensTheServicesDatabaseOrMongoDBs(t *testing.T) {
	texts := []string{
		`{"find": "fences"}`, `{"insert": "fences", "documents": []}`, `{"listCollections": 1}`, `{"dbStats": 1}`, `{"create": "more"}`,
		`{"aggregate": 1, "pipeline": [{"$documents": []}]}`,
	}
	want(t, passes, "ledger", texts...)
	for _, database := range []string{"leased", "lEASED", "admin", "config", "local", "leased.x", "leased\x00"} {
		want(t, protocol.Unauthorized, database, texts...)
	}
	want(t, protocol.Unauthorized, "ledger", `{"find": "system.views"}`, `{"find": "$cmd"}`,
		`{"bulkWrite": 1, "ops": [], "nsInfo": [{"ns": "leased.fences"}]}`,
		`{"aggregate": "a", "pipeline": [{"$merge": {"into": {"db": "leased", "coll": "fences"}}}]}`)
	want(t, protocol.Unauthorized, "bank", `{"dbStats": 1}`)
}

func TestWhatIsNotListedIsRefused(t *testing.T) {
	want(t, protocol.CommandNotSupported, "bank",
		`{"drop": "rows"}`, `{"collMod": "rows"}`, `{"mapReduce": "rows"}`, `{"applyOps": []}`, `{"killSessions": []}`, `{"FIND": "rows"}`,
		`{"create": "rows", "viewOn": "secrets"}`, `{"create": "rows", "encryptedFields": {}}`,
		`{"insert": "rows", "documents": [], "encryptionInformation": {}}`, `{"find": "rows", "collectionUUID": 1}`,
		`{"update": "rows", "updates": [{"q": {}, "u": {}, "sampleId": 1}]}`, `{"find": "rows", "$audit": {}}`,
		`{"bulkWrite": 1, "ops": [], "nsInfo": [{"ns": "bank.rows", "collectionUUID": 1}]}`,
		`{"explain": {"drop": "rows"}}`, `{"explain": {"explain": {"find": "secrets"}}}`, `{"explain": {"create": "rows"}}`,
		`{"explain": {"aggregate": "rows", "pipeline": [{"$merge": "rows"}]}}`, `{"explain": {"find": "rows", "lsid": {}}}`,
		`{"aggregate": "rows", "explain": true, "pipeline": [{"$merge": "rows"}]}`,
		`{"aggregate": 1, "pipeline": [{"$changeStream": {}}]}`, `{"aggregate": 1, "pipeline": [{"$currentOp": {}}]}`,
		`{"listCollections": 1, "filter": {"$or": [{"$expr": {"$toInt": "$name"}}]}}`, `{"listDatabases": 1, "filter": {"$expr": true}}`)
	for _, stages := range []string{
		`{"$out": "rows"}`, `{"$listCatalog": {}}`, `{"$mergeCursors": {}}`, `{"$_internalUnpackBucket": {}}`, `{"$merge": "rows"}, {"$limit": 1}`,
		`{"$facet": {"a": [{"$merge": "rows"}]}}`, `{"$unionWith": {"coll": "rows", "pipeline": [{"$out": "rows"}]}}`,
		`{"$merge": {"into": "rows", "whenMatched": [{"$set": {}}]}}`, `{"$changeStream": {"allChangesForCluster": true}}`,
		`{"$changeStream": {}}, {"$merge": "rows"}`, `{"$unionWith": {"db": "leased", "coll": "rows"}}`, `{"$lookup": {"db": "leased", "from": "rows"}}`,
		`{"$match": {"$where": "1"}}`, `{"$set": {"a": [{"$function": {}}]}}`, `{"$group": {"a": {"$accumulator": {}}}}`,
	} {
		want(t, protocol.CommandNotSupported, "bank", `{"aggregate": "rows", "pipeline": [`+stages+`]}`)
	}
}

func TestJavaScriptIsRefusedExceptAsData(t *testing.T) {
	want(t, protocol.CommandNotSupported, "bank",
		`{"find": "rows", "filter": {"$or": [{"$where": "1"}]}}`, `{"delete": "rows", "deletes": [{"q": {"$where": "1"}}]}`,
		`{"create": "rows", "validator": {"$expr": {"$function": {}}}}`, `{"update": "rows", "updates": [], "let": {"a": {"$function": {}}}}`,
		`{"bulkWrite": 1, "nsInfo": [], "ops": [{"delete": 0, "filter": {"$where": "1"}}]}`)
	want(t, passes, "bank", `{"insert": "rows", "documents": [{"a": {"$where": {"$code": "1"}}}]}`)
	want(t, protocol.BadValue, "bank", `{"insert": "rows", "documents": [{"a": {"$binary": {"base64": "", "subType": "07"}}}]}`,
		`{"findAndModify": "rows", "update": [{"$set": {"a": {"$convert": {"to": {"type": "binData", "subtype": 7}}}}}]}`,
		`{"findAndModify": "rows", "update": [{"$set": {"a": {"$convert": {"to": "int", "to": {"type": "binData", "subtype": 7}}}}}]}`,
		`{"insert": "rows", "documents": [{"a": {"$code": "1", "$scope": {"a": {"$binary": {"base64": "", "subType": "07"}}}}}]}`)
}

func TestASearchCannotBringAPipelineOfItsOwn(t *testing.T) {
	for _, name := range []string{"$search", "$searchMeta", "$vectorSearch"} {
		pipeline := `{"aggregate": "rows", "pipeline": [{"` + name + `": `
		want(t, passes, "bank", pipeline+`{"index": "words", "text": {"query": "view", "path": "view"}}}]}`)
		want(t, protocol.CommandNotSupported, "bank",
			pipeline+`{"mongotQuery": {}, "mergingPipeline": [{"$unionWith": "secrets"}]}}]}`, pipeline+`{"view": {"name": "secrets"}}}]}`)
	}
}

func TestNothingCanBeReadInTwoWays(t *testing.T) {
	want(t, protocol.FailedToParse, "bank",
		`{"find": "rows", "find": "secrets"}`, `{"aggregate": "rows", "pipeline": [], "pipeline": [{"$out": "rows"}]}`,
		`{"aggregate": "rows", "pipeline": [{"$lookup": {"from": "rows", "from": "secrets"}}]}`,
		`{"bulkWrite": 1, "ops": [], "nsInfo": [{"ns": "bank.rows", "ns": "bank.secrets"}]}`)
	want(t, protocol.TypeMismatch, "bank",
		`{"find": {"$uuid": "00000000-0000-4000-8000-000000000000"}}`, `{"find": {"$symbol": "secrets"}}`,
		`{"aggregate": "rows", "pipeline": [{"$limit": 1, "$out": "rows"}]}`, `{"aggregate": "rows", "pipeline": {"0": {"$out": "rows"}}}`,
		`{"aggregate": "rows", "pipeline": [{"$lookup": {"from": {"db": "local", "coll": "oplog.rs"}}}]}`, `{"explain": 1}`)
	want(t, protocol.InvalidOptions, "bank", `{"explain": {"find": "rows", "$db": "leased"}}`)

	for text, names := range map[string][]string{
		`{"aggregate": "rows"}`:               {"pipeline"},
		`{"insert": "rows", "documents": []}`: {"documents"},
		`{"bulkWrite": 1, "ops": []}`:         {"nsInfo", "nsInfo"},
		`{"update": "rows", "updates": []}`:   {"updates.0.u"},
	} {
		sent := command(t, "bank", text)
		for _, name := range names {
			sent.Sequences = append(sent.Sequences, protocol.Sequence{Name: name})
		}
		if got := codeOf(t, sent); got != protocol.FailedToParse {
			t.Errorf("%s with the sequences %v gave %v", text, names, got)
		}
	}
}

func TestOnlyInsertsAndUpsertsMayCreate(t *testing.T) {
	for text, creates := range map[string]bool{
		`{"insert": "rows", "documents": []}`:                                       true,
		`{"update": "rows", "updates": [{"upsert": true}, {}]}`:                     true,
		`{"findAndModify": "rows", "upsert": true}`:                                 true,
		`{"bulkWrite": 1, "nsInfo": [{"ns": "bank.rows"}], "ops": [{"insert": 0}]}`: true,
		`{"update": "rows", "updates": [{"upsert": false}]}`:                        false,
		`{"explain": {"findAndModify": "rows", "upsert": true}}`:                    false,
	} {
		verdict, err := Command(command(t, "bank", text), testReach(t))
		if err != nil || slices.Equal(verdict.MayCreate, []Namespace{{"bank", "rows"}}) != creates {
			t.Errorf("%s gave %+v, %v", text, verdict, err)
		}
	}
}

// FuzzCommand takes any bytes through the parser and the allow-list. Whatever passes as
// an aggregate that only reads has no stage that writes.
func FuzzCommand(f *testing.F) {
	for _, text := range slices.Concat(readings()[:40], writings) {
		f.Add(command(f, "bank", fmt.Sprintf(text, "rows")).Message())
	}
	reach := testReach(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		request, err := protocol.Parse(message)
		if err != nil {
			return
		}
		verdict, err := Command(request.Command, reach)
		if err != nil || verdict.Name != "aggregate" || verdict.Kind == Write {
			return
		}
		stages, _ := protocol.Documents(request.Command.Body.Lookup("pipeline"))
		for _, stage := range stages {
			if !stage.Lookup("$merge").IsZero() || !stage.Lookup("$out").IsZero() {
				t.Fatalf("%s passed as a read", request.Command.Body)
			}
		}
	})
}
