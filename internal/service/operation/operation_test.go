package operation

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

func requestOf(operations ...*leasedv1.Operation) *leasedv1.FencedWriteRequest {
	return &leasedv1.FencedWriteRequest{Name: "settlement", Generation: 1, Operations: operations}
}

func bsonDocument(document []byte) *leasedv1.Document {
	return &leasedv1.Document{Encoding: &leasedv1.Document_Bson{Bson: document}}
}

func inserting(document *leasedv1.Document) *leasedv1.Operation {
	return &leasedv1.Operation{Database: "bank", Collection: "payments", Kind: &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: document}}}
}

func updating(update *leasedv1.Update) *leasedv1.Operation {
	return &leasedv1.Operation{Database: "bank", Collection: "payments", Kind: &leasedv1.Operation_Update{Update: update}}
}

func replacing(replace *leasedv1.Replace) *leasedv1.Operation {
	return &leasedv1.Operation{Database: "bank", Collection: "payments", Kind: &leasedv1.Operation_Replace{Replace: replace}}
}

func deleting(filter *leasedv1.Document, many bool) *leasedv1.Operation {
	return &leasedv1.Operation{Database: "bank", Collection: "payments", Kind: &leasedv1.Operation_Delete{Delete: &leasedv1.Delete{Filter: filter, Many: many}}}
}

func withOperators(update string) *leasedv1.Operation {
	return updating(&leasedv1.Update{Filter: jsonDocument(`{}`), Update: jsonDocument(update)})
}

func withStages(stages ...string) *leasedv1.Operation {
	update := &leasedv1.Update{Filter: jsonDocument(`{}`)}
	for _, stage := range stages {
		update.Pipeline = append(update.Pipeline, jsonDocument(stage))
	}
	return updating(update)
}

func withReplacement(replacement string) *leasedv1.Operation {
	return replacing(&leasedv1.Replace{Filter: jsonDocument(`{}`), Replacement: jsonDocument(replacement)})
}

func into(database, collection string) *leasedv1.Operation {
	operation := inserting(jsonDocument(`{}`))
	operation.Database, operation.Collection = database, collection
	return operation
}

func expecting(count int64, operation *leasedv1.Operation) *leasedv1.Operation {
	operation.ExpectMatched = &count
	return operation
}

// raw converts Extended JSON with the driver alone.
func raw(t testing.TB, text string) (document bson.Raw) {
	t.Helper()
	if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return document
}

func mustParse(t *testing.T, sent *leasedv1.Operation) Operation {
	t.Helper()
	operations, err := Parse(requestOf(sent))
	if err != nil {
		t.Fatal(err)
	}
	return operations[0]
}

func wantRefusal(t *testing.T, err error, reason wire.Reason, text string) (details map[string]string) {
	t.Helper()
	refusal := wire.FromError(err)
	if refusal == nil || refusal.Reason != reason || !strings.Contains(refusal.Message, text) {
		t.Fatalf("got %v, want %s with %q", err, wire.ReasonName(reason), text)
	}
	if len(refusal.Message) > 1500 {
		t.Fatalf("the message has %d bytes, too many for a gRPC trailer", len(refusal.Message))
	}
	return refusal.Details
}

func TestParseKeepsWhatWasAsked(t *testing.T) {
	const filter, operators, stage, plain = `{"_id":7}`, `{"$inc":{"n":1},"$set":{"a.b":2}}`, `{"$unset":"n"}`, `{"_id":7,"n":1}`
	for name, test := range map[string]struct {
		sent *leasedv1.Operation
		want Operation
	}{
		"insert": {
			inserting(jsonDocument(plain)),
			Operation{Statement: store.Statement{Kind: store.Insert, Document: raw(t, plain)}, InsertedID: raw(t, plain).Lookup("_id"), JSON: true},
		},
		"update": {
			expecting(0, updating(&leasedv1.Update{Filter: bsonDocument(raw(t, filter)), Update: jsonDocument(operators), Many: true})),
			Operation{Statement: store.Statement{Kind: store.Update, Filter: raw(t, filter), Document: raw(t, operators), Many: true}, ExpectMatched: new(int64(0))},
		},
		"pipeline": {
			updating(&leasedv1.Update{Filter: jsonDocument(filter), Pipeline: []*leasedv1.Document{jsonDocument(stage), bsonDocument(raw(t, stage))}, Upsert: true}),
			Operation{Statement: store.Statement{Kind: store.Update, Filter: raw(t, filter), Document: raw(t, `{"0":`+stage+`,"1":`+stage+`}`), Pipeline: true, Upsert: true}, JSON: true},
		},
		"replace": {
			replacing(&leasedv1.Replace{Filter: jsonDocument(filter), Replacement: jsonDocument(`{}`), Upsert: true}),
			Operation{Statement: store.Statement{Kind: store.Replace, Filter: raw(t, filter), Document: raw(t, `{}`), Upsert: true}, JSON: true},
		},
		"delete": {
			deleting(bsonDocument(raw(t, `{}`)), true),
			Operation{Statement: store.Statement{Kind: store.Delete, Filter: raw(t, `{}`), Many: true}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.want.Database, test.want.Collection = "bank", "payments"
			if got := mustParse(t, test.sent); !reflect.DeepEqual(got, test.want) {
				t.Errorf("got  %+v\nwant %+v", got, test.want)
			}
		})
	}
}

func TestParseGivesAnInsertAnID(t *testing.T) {
	sent := raw(t, `{"amount":5,"payer":{"_id":1}}`)
	original := slices.Clone(sent)
	first, second := mustParse(t, inserting(bsonDocument(sent))), mustParse(t, inserting(bsonDocument(sent)))
	want := raw(t, `{"_id":{"$oid":"`+first.InsertedID.ObjectID().Hex()+`"},"amount":5,"payer":{"_id":1}}`)
	if !bytes.Equal(first.Document, want) {
		t.Errorf("got %v, want %v", first.Document, want)
	}
	if first.InsertedID.Equal(second.InsertedID) {
		t.Error("two inserts got the same _id")
	}
	if !bytes.Equal(sent, original) {
		t.Error("the request was changed")
	}
}

func TestParseRefusesWhatMongoDBWouldMisread(t *testing.T) {
	empty := jsonDocument(`{}`)
	for name, test := range map[string]struct {
		sent        *leasedv1.Operation
		field, rule string
	}{
		"nothing":             {nil, ".database", "is required"},
		"no kind":             {&leasedv1.Operation{Database: "a", Collection: "b"}, "", "one of insert"},
		"dot in database":     {into("bank.payments", "x"), ".database", `'.'`},
		"slash in database":   {into("../bank", "x"), ".database", "must not contain"},
		"long database":       {into(strings.Repeat("d", 64), "x"), ".database", "at most 63"},
		"no collection":       {into("bank", ""), ".collection", "is required"},
		"command collection":  {into("bank", "$cmd"), ".collection", `'$'`},
		"zero in collection":  {into("bank", "a\x00b"), ".collection", `'\x00'`},
		"broken collection":   {into("bank", "\xff"), ".collection", "UTF-8"},
		"dot first":           {into("bank", ".x"), ".collection", "start with a dot"},
		"long namespace":      {into("bank", strings.Repeat("c", 251)), ".collection", "at most 250"},
		"expecting an insert": {expecting(1, inserting(empty)), ".expect_matched", "insert"},
		"negative count":      {expecting(-1, deleting(empty, false)), ".expect_matched", "not -1"},
		"no document":         {inserting(nil), ".insert.document", "is required"},
		"array id":            {inserting(jsonDocument(`{"_id":[1]}`)), ".insert.document", "_id of type array"},
		"no delete filter":    {deleting(nil, true), ".delete.filter", "is required"},
		"unset filter":        {deleting(&leasedv1.Document{}, true), ".delete.filter", "is required"},
		"no update filter":    {updating(&leasedv1.Update{Update: empty}), ".update.filter", "is required"},
		"no replace filter":   {replacing(&leasedv1.Replace{Replacement: empty}), ".replace.filter", "is required"},
		"no replacement":      {replacing(&leasedv1.Replace{Filter: empty}), ".replace.replacement", "is required"},
		"no update":           {withStages(), ".update", "either"},
		"two updates":         {updating(&leasedv1.Update{Filter: empty, Update: empty, Pipeline: []*leasedv1.Document{empty}}), ".update", "either"},
		"empty update":        {withOperators(`{}`), ".update.update", "is empty"},
		"plain update":        {withOperators(`{"paid":true}`), ".update.update", `has "paid"`},
		"mixed update":        {withOperators(`{"$set":{"a":1},"paid":true}`), ".update.update", `has "paid"`},
		"internal diff":       {withOperators(`{"$v":2,"diff":{}}`), ".update.update", `has "$v"`},
		"bare operator":       {withOperators(`{"$inc":1}`), ".update.update", "give $inc a document"},
		"operator replaces":   {withReplacement(`{"a":1,"$set":{"a":1}}`), ".replace.replacement", `operator "$set"`},
		"writing stage":       {withStages(`{"$set":{}}`, `{"$out":"other"}`), ".update.pipeline[1]", `not "$out"`},
		"reading stage":       {withStages(`{"$lookup":{"from":"other"}}`), ".update.pipeline[0]", `not "$lookup"`},
		"empty stage":         {withStages(`{}`), ".update.pipeline[0]", "one stage, not 0"},
		"double stage":        {withStages(`{"$set":{},"$unset":"a"}`), ".update.pipeline[0]", "one stage, not 2"},
		"long pipeline":       {withStages(slices.Repeat([]string{`{"$set":{}}`}, 1001)...), ".update.pipeline", "at most 1000"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse(requestOf(inserting(empty), test.sent))
			details := wantRefusal(t, err, wire.FieldInvalid, test.rule)
			if details["field"] != "operations[1]"+test.field || details["operation"] != "1" {
				t.Errorf("got details %v, want the field operations[1]%s", details, test.field)
			}
		})
	}
}

func TestParseRefusesJavaScriptInEveryPlace(t *testing.T) {
	for _, script := range []string{
		`{"$where":"true"}`, `{"\u0024wher\u0065":"true"}`, `{"$expr":{"$function":{"body":"f"}}}`,
		`{"$or":[{},{"$and":[{"$accumulator":{}}]}]}`, `{"$expr":{"$_internalJsEmit":{}}}`,
		`{"a":[{"$code":"f"}]}`, `{"a":{"$code":"f","$scope":{}}}`,
	} {
		for _, sent := range []*leasedv1.Operation{
			inserting(jsonDocument(script)),
			inserting(bsonDocument(raw(t, script))),
			deleting(jsonDocument(script), false),
			updating(&leasedv1.Update{Filter: jsonDocument(script), Update: jsonDocument(`{"$set":{}}`)}),
			replacing(&leasedv1.Replace{Filter: jsonDocument(script), Replacement: jsonDocument(`{}`)}),
			withOperators(`{"$pull":{"a":` + script + `}}`),
			withStages(`{"$set":{"a":` + script + `}}`),
			withReplacement(`{"a":` + script + `}`),
		} {
			_, err := Parse(requestOf(sent))
			wantRefusal(t, err, wire.WriteRejected, "JavaScript")
		}
	}
	mustParse(t, inserting(jsonDocument(`{"note":"$where","where":"$function","$wherever":1}`)))
}

func TestParseLimits(t *testing.T) {
	small := inserting(jsonDocument(`{}`))
	sized := func(size int) *leasedv1.Operation {
		return inserting(jsonDocument(`{"a":"` + strings.Repeat("x", size) + `"}`))
	}
	growing := inserting(jsonDocument(`{"a":[0` + strings.Repeat(",0", 50_000) + `]}`))
	for name, test := range map[string]struct {
		operations []*leasedv1.Operation
		refusal    string
	}{
		"none":             {nil, "from 1 to 1024, not 0"},
		"most":             {slices.Repeat([]*leasedv1.Operation{small}, wire.MaxOperations), ""},
		"too many":         {slices.Repeat([]*leasedv1.Operation{small}, wire.MaxOperations+1), "not 1025"},
		"largest":          {[]*leasedv1.Operation{sized(wire.MaxWriteBytes - 100)}, ""},
		"too large":        {[]*leasedv1.Operation{sized(wire.MaxWriteBytes / 2), sized(wire.MaxWriteBytes / 2)}, "4194304 bytes"},
		"too large parsed": {[]*leasedv1.Operation{sized(wire.MaxWriteBytes - 200_000), growing}, "past 4194304 bytes of BSON"},
	} {
		t.Run(name, func(t *testing.T) {
			operations, err := Parse(requestOf(test.operations...))
			if test.refusal != "" {
				wantRefusal(t, err, wire.FieldInvalid, test.refusal)
			} else if len(operations) != len(test.operations) {
				t.Fatalf("got %d operations and %v", len(operations), err)
			}
		})
	}
}

func TestParseDoesNotCopyBSON(t *testing.T) {
	update := updating(&leasedv1.Update{
		Filter: bsonDocument(raw(t, `{"_id":7,"tags":{"$in":["a","b"]}}`)),
		Update: bsonDocument(raw(t, `{"$set":{"paid":true},"$inc":{"n":1}}`)),
	})
	request := requestOf(slices.Repeat([]*leasedv1.Operation{update}, 100)...)
	allocations := testing.AllocsPerRun(10, func() {
		if _, err := Parse(request); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 5 {
		t.Errorf("100 operations took %v allocations", allocations)
	}
}

func TestEncodeID(t *testing.T) {
	for _, want := range []string{
		`{"_id":{"$numberLong":"9007199254740993"}}`, `{"_id":{"$oid":"0123456789abcdef01234567"}}`,
		`{"_id":"<é>"}`, `{"_id":null}`, `{"_id":{"b":{"$numberInt":"1"},"a":{"$numberDouble":"2.0"}}}`,
	} {
		id := raw(t, want).Lookup("_id")
		if got := EncodeID(id, true).GetJson(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got := EncodeID(id, false).GetBson(); !bytes.Equal(got, raw(t, want)) {
			t.Errorf("got %v, want %s", bson.Raw(got), want)
		}
	}
}
