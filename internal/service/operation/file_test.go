package operation

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const cleanFile = `{"collection":"bank.payments","insert":{"z":9007199254740993,"a":1.0,"s":"<é>  \u0041"}}
{"collection":"bank.payments","filter":{"_id":7},"update":{"$inc":{"n":1}},"upsert":true,"many":true,"expect_matched":0}
{"collection":"bank.payments","filter":{},"update":[{"$set":{"a":1}},{"$unset":"b"}],"delete":false}
{"upsert":true,"replace":{"n":2},"filter":{"_id":7},"collection":"bank.payments"}
{"collection":"bank.payments","filter":{},"delete":true,"many":true}
{"collection":"bank.payments.2026","insert":{}}`

func TestReadFileInEveryLayout(t *testing.T) {
	want := requestOf(
		inserting(jsonDocument(`{"z":9007199254740993,"a":1.0,"s":"<é>  \u0041"}`)),
		expecting(0, updating(&leasedv1.Update{Filter: jsonDocument(`{"_id":7}`), Update: jsonDocument(`{"$inc":{"n":1}}`), Upsert: true, Many: true})),
		withStages(`{"$set":{"a":1}}`, `{"$unset":"b"}`),
		replacing(&leasedv1.Replace{Filter: jsonDocument(`{"_id":7}`), Replacement: jsonDocument(`{"n":2}`), Upsert: true}),
		deleting(jsonDocument(`{}`), true),
		into("bank", "payments.2026"),
	)
	pretty := func(values ...string) string {
		var indented bytes.Buffer
		for _, value := range values {
			if err := json.Indent(&indented, []byte(value+"\n"), "", "\t"); err != nil {
				t.Fatal(err)
			}
		}
		return indented.String()
	}
	array := "[" + strings.ReplaceAll(cleanFile, "\n", ",") + "]"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanFile)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"lines":        cleanFile,
		"blank lines":  "\n \n" + strings.ReplaceAll(cleanFile, "\n", " \n\n\t") + "\n\n",
		"pretty lines": pretty(strings.Split(cleanFile, "\n")...),
		"array":        array,
		"from Windows": "\uFEFF" + strings.ReplaceAll(pretty(array), "\n", "\r\n"),
		"UTF-16":       wide,
	} {
		operations, err := ReadFile(iotest.OneByteReader(strings.NewReader(text)))
		if got := requestOf(operations...); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestReadFileNamesTheLine(t *testing.T) {
	const good = `{"collection":"a.b","insert":{}}`
	for entry, refusal := range map[string]string{
		`7`: "operations must be objects",
		`{"collection":"a.b","insert":{ _id: 1 }}`: "operations must be valid JSON: invalid character '_' looking for beginning of object key string; " + SyntaxAdvice,
		`{"collection":"a.b",}`:                    "operations must be valid JSON",
		`{"collection":"a.b`:                       "operations must be valid JSON",
		`{"collection":"a.b"}`:                     "operations must each have exactly one",
		`{"insert":{}}`:                            "collection must be DATABASE.COLLECTION",
		`{"collection":7}`:                         "collection must be a string",
		`{"collection":"a.\ud83d"}`:                "collection must be Unicode",
		`{"collection":"a.","insert":{}}`:          "collection is required",
		`{"collection":"a/.b","insert":{}}`:        "collection's database must not contain",
		`{"Insert":{}}`:                            `"Insert" is not one of`,
		`{"filter":{"_id":1},"filter":{}}`:         "filter must be given only once",
		`{"many":"yes"}`:                           "many must be true or false",
		`{"expect_matched":1.5}`:                   "expect_matched must be a whole number",
		`{"expect_matched":null}`:                  "expect_matched must be a whole number",

		`{"collection":"a.b","insert":{},"delete":true}`:                     "operations must each have exactly one",
		`{"collection":"a.b","insert":{},"filter":{}}`:                       "filter does not apply",
		`{"collection":"a.b","insert":{},"expect_matched":1}`:                "expect_matched does not apply",
		`{"collection":"a.b","insert":[{}]}`:                                 "insert must be a JSON object",
		`{"collection":"a.b","insert":{"a":1,"a":2}}`:                        "insert must not repeat",
		`{"collection":"a.b","insert":{"a":9223372036854775808}}`:            "insert must have no integer past int64",
		`{"collection":"a.b","delete":true}`:                                 "filter is required",
		`{"collection":"a.b","filter":null,"delete":true}`:                   "filter must be a JSON object",
		`{"collection":"a.b","filter":{},"delete":true,"upsert":true}`:       "upsert applies only",
		`{"collection":"a.b","filter":{},"replace":{},"many":true}`:          "many applies only",
		`{"collection":"a.b","filter":{},"update":[]}`:                       "update must have either",
		`{"collection":"a.b","filter":{},"update":[{"$set":{}},{"$out":1}]}`: "update[1] must be a $set",
	} {
		for _, text := range []string{good + "\r\n\r\n" + entry + "\r\n", "[\n" + good + ",\n  " + entry + "\n]"} {
			_, err := ReadFile(strings.NewReader(text))
			wantRefusal(t, err, wire.FieldInvalid, "line 3: "+refusal)
		}
	}
	for _, test := range []struct{ text, refusal string }{
		{"\uFEFF \n", "has none"},
		{"[]", "has none"},
		{good + "\n{\n\"insert\":\n oops}", "line 4: operations must be valid JSON"},
		{"[" + good + "]\n]", "line 2: operations must be valid JSON"},
		{strings.Repeat(good+"\n", wire.MaxOperations+1), "line 1025: operations must number at most 1024"},
		{strings.Repeat("[", 4_000_000), "line 1: operations must be valid JSON"},
		{strings.Repeat(" ", maxFileBytes+1), "must fit in a request"},
	} {
		_, err := ReadFile(strings.NewReader(test.text))
		wantRefusal(t, err, wire.FieldInvalid, test.refusal)
	}
	_, err := ReadFile(strings.NewReader(`{"collection":"a.b","filter":{"$where":"1"},"delete":true}`))
	wantRefusal(t, err, wire.WriteRejected, "line 1: filter must not hold server-side JavaScript")
}

func TestReadFileReportsAFailedRead(t *testing.T) {
	// The first read returns a whole, valid file.
	if _, err := ReadFile(iotest.TimeoutReader(strings.NewReader(cleanFile))); !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v", err)
	}
}

func FuzzReadFile(f *testing.F) {
	for line := range strings.Lines(cleanFile) {
		f.Add([]byte(line))
		f.Add([]byte("\uFEFF[" + line + "]"))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		operations, err := ReadFile(bytes.NewReader(text))
		if err != nil {
			wantRefusal(t, err, wire.ReasonOf(err), " ")
		} else if _, err := Parse(requestOf(operations...)); err != nil {
			t.Fatalf("the service would refuse what ReadFile accepted: %v", err)
		}
	})
}
