package operation

import (
	"bytes"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/wire"
)

func nestedJSON(levels int, value string) string {
	return strings.Repeat(`{"a":`, levels) + value + strings.Repeat("}", levels)
}

func TestBadJSON(t *testing.T) {
	for name, test := range map[string]struct{ text, refusal string }{
		"empty":              {"", "valid JSON"},
		"null":               {"null", "a JSON object"},
		"array":              {" [{}]", "a JSON object"},
		"shell syntax":       {`{a: 1}`, "at byte 2"},
		"from mongosh":       {`{ _id: ObjectId('65f1c0ffee65f1c0ffee65f1') }`, "Extended JSON"},
		"cut short":          {`{"a":"b\`, "valid JSON"},
		"trailing text":      {`{"a":1} x`, "after top-level value"},
		"second document":    {`{"a":1}{"b":2}`, "after top-level value"},
		"repeated key":       {`{"x":[{"a":1,"a":2}]}`, `repeat the key "a" (at "x.0")`},
		"repeated by escape": {`{"a":1,"\u0061":2}`, `repeat the key "a"`},
		"repeated wrapper":   {`{"a":{"$numberLong":"1","$numberLong":"2"}}`, "Extended JSON"},
		"past int64":         {`{"a":9223372036854775808}`, "past int64"},
		"below int64":        {`{"a":"\\","b":[-9223372036854775809]}`, "past int64"},
		"endless integer":    {`{"a":` + strings.Repeat("9", 1<<20) + `}`, "past int64"},
		"wrapped past int64": {`{"a":{"$numberLong":"9223372036854775808"}}`, "out of range"},
		"past a double":      {`{"a":1e999}`, "out of range"},
		"bad wrapper":        {`{"a":{"$date":"` + strings.Repeat("x", 1<<20) + `"}}`, "Extended JSON"},
		"zero in a key":      {`{"a\u0000$where":1}`, "Extended JSON"},
		"zero in a regex":    {`{"a":{"$regularExpression":{"pattern":"a\u0000","options":""}}}`, "Extended JSON"},
		"broken UTF-8":       {"{\"a\":\"\xff\"}", "UTF-8"},
		"lone surrogate":     {`{"a":"\ud83d"}`, `lone surrogate \ud83d`},
		"swapped surrogates": {`{"a":"\ude00\ud83d"}`, "lone surrogate"},
		"one level too deep": {nestedJSON(wire.MaxDepth, "[]"), "at most 100 levels"},
		"megabytes of [":     {`{"a":` + strings.Repeat("[", 4_000_000), "at most 100 levels"},
		"hidden by ]":        {strings.Repeat("]", 1<<20) + strings.Repeat("[", 1<<20), "valid JSON"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse(requestOf(inserting(jsonDocument(test.text))))
			wantRefusal(t, err, wire.FieldInvalid, test.refusal)
		})
	}
}

func TestSoundJSONKeepsItsValues(t *testing.T) {
	for _, text := range []string{
		everyType,
		nestedJSON(wire.MaxDepth, deepestWrapper),
		"\r\n {\"a\" : -9223372036854775808 }\n",
		`{"a":99999999999999999999.0,"b":1E+30,"c":0.99999999999999999999}`,
		`{"a":"\ud83d\ude00 \\ud83d \" 99999999999999999999 ` + strings.Repeat("[", 200) + `"}`,
	} {
		if got := mustParse(t, deleting(jsonDocument(text), false)).Filter; !bytes.Equal(got, raw(t, text)) {
			t.Errorf("got %v, want %s", got, text)
		}
	}
}

// deepestWrapper is the one value that takes three levels of JSON.
const deepestWrapper = `{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"0123456789abcdef01234567"}}}`

func FuzzJSON(f *testing.F) {
	for _, text := range []string{
		everyType, `{"a":[1,{"\u0024where":"\ud83d\ude00"}]}`, `{"a":{"$code":"f","$scope":{}}}`,
		`{"a":{"$uuid":"01234567-89ab-cdef-0123-456789abcdef"},"b":{"$binary":"AA==","$type":"00"}}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		operations, err := Parse(requestOf(inserting(jsonDocument(text))))
		if err != nil {
			wantRefusal(t, err, wire.ReasonOf(err), "operations")
			return
		}
		checkAccepted(t, operations[0].Document)
	})
}
