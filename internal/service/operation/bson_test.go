package operation

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/wire"
)

const everyType = `{"_id":{"$oid":"0123456789abcdef01234567"},"double":1.5,"string":"é\u0000","document":{"a":{}},"array":[1,[]],
"binary":{"$binary":{"base64":"AAE=","subType":"00"}},"old":{"$binary":{"base64":"AAE=","subType":"02"}},
"undefined":{"$undefined":true},"boolean":true,"date":{"$date":"2026-01-02T03:04:05.678Z"},"null":null,
"regex":{"$regularExpression":{"pattern":"^a","options":"i"}},"symbol":{"$symbol":"s"},
"pointer":{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"0123456789abcdef01234567"}}},"timestamp":{"$timestamp":{"t":1,"i":2}},
"long":9223372036854775807,"decimal":{"$numberDecimal":"0.10"},"min":{"$minKey":1},"max":{"$maxKey":1},"":0}`

// framed puts a correct length and end around elements, whatever they are.
func framed(elements string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(elements)+emptyDocumentBytes))) + elements + "\x00"
}

// nestedBSON is {"a": {"a": ... {}}} with so many levels.
func nestedBSON(levels int) []byte {
	var document []byte
	for inside := levels - 1; inside > 0; inside-- {
		document = append(binary.LittleEndian.AppendUint32(document, uint32(emptyDocumentBytes+8*inside)), "\x03a\x00"...)
	}
	return append(append(document, framed("")...), make([]byte, levels-1)...)
}

func TestBadBSON(t *testing.T) {
	var wide strings.Builder
	for index := range 50_000 {
		fmt.Fprintf(&wide, "\x0a%d\x00", index)
	}
	long := strings.Repeat("k", 1<<20)
	for name, test := range map[string]struct{ document, refusal string }{
		"no bytes":           {"", "length prefix"},
		"JSON":               {`{"a":1}`, "length prefix"},
		"trailing bytes":     {framed("") + "\x00", "length prefix"},
		"only a length":      {"\x04\x00\x00\x00", "zero byte"},
		"no end":             {"\x05\x00\x00\x00\x01", "zero byte"},
		"early end":          {framed("\x00\x0aa\x00"), "type 0x00"},
		"unknown type":       {framed("\x14a\x00"), "type 0x14"},
		"endless key":        {framed("\x0aa"), "cut short"},
		"short number":       {framed("\x12a\x00\x01\x02"), `cut short or unknown (at "a")`},
		"negative length":    {framed("\x02a\x00\xff\xff\xff\xff"), "cut short"},
		"empty string":       {framed("\x02a\x00\x00\x00\x00\x00"), "zero byte"},
		"endless string":     {framed("\x02a\x00\x01\x00\x00\x00x"), "zero byte"},
		"endless regex":      {framed("\x0ba\x00x\x00i"), "cut short"},
		"child of no length": {framed("\x03a\x00\x00\x00\x00\x00"), "zero byte"},
		"child past parent":  {framed("\x03a\x00\x06\x00\x00\x00\x00"), "cut short"},
		"boolean":            {framed("\x08a\x00\x02"), "a boolean is 2"},
		"old binary":         {framed("\x05a\x00\x04\x00\x00\x00\x02\x01\x00\x00\x00"), "subtype 2"},
		"column":             {framed("\x05a\x00\x00\x00\x00\x00\x07"), "subtype 7"},
		"broken key":         {framed("\x0a\xff\x00"), "UTF-8"},
		"broken string":      {framed("\x03a\x00" + framed("\x02b\x00\x02\x00\x00\x00\xff\x00")), `UTF-8, but has a string that is not (at "a.b")`},
		"broken regex":       {framed("\x0ba\x00\xff\x00\x00"), "UTF-8"},
		"key in an array":    {framed("\x04a\x00" + framed("\x0a0\x00\x0a$where\x00")), "element 1 of an array"},
		"repeated key":       {framed("\x0aa\x00\x0ab\x00\x0aa\x00"), `repeat the key "a"`},
		"repeated far apart": {framed(wide.String() + "\x0a7\x00"), `repeat the key "7"`},
		"repeated long key":  {framed("\x03" + long + "\x00" + framed("\x0a"+long+"\x00\x0a"+long+"\x00")), "repeat the key"},
		"one level too deep": {string(nestedBSON(wire.MaxDepth + 1)), "at most 100 levels"},
		"megabytes deep":     {string(nestedBSON(500_000)), "at most 100 levels"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse(requestOf(inserting(bsonDocument([]byte(test.document)))))
			wantRefusal(t, err, wire.FieldInvalid, test.refusal)
		})
	}
}

func TestSoundBSONPassesUnchanged(t *testing.T) {
	for _, document := range [][]byte{raw(t, everyType), nestedBSON(wire.MaxDepth), raw(t, `{"a":{"a":1},"b":{"a":1},"A":1}`)} {
		if got := mustParse(t, deleting(bsonDocument(document), false)).Filter; !bytes.Equal(got, document) {
			t.Errorf("got %v, want %v", got, bson.Raw(document))
		}
	}
}

// sound is a second opinion on a document that the driver has decoded.
func sound(value any, depth int) bool {
	switch value := value.(type) {
	case bson.D:
		seen := map[string]bool{"$where": true, "$function": true, "$accumulator": true}
		for _, element := range value {
			if seen[element.Key] || !sound(element.Value, depth+1) {
				return false
			}
			seen[element.Key] = true
		}
		return depth <= wire.MaxDepth
	case bson.A:
		return depth <= wire.MaxDepth && !slices.ContainsFunc(value, func(element any) bool { return !sound(element, depth+1) })
	case bson.JavaScript, bson.CodeWithScope:
		return false
	default:
		return true
	}
}

// checkAccepted fails unless the driver finds a sound document in exactly these bytes.
func checkAccepted(t *testing.T, document []byte) {
	t.Helper()
	var decoded bson.D
	if err := bson.Unmarshal(document, &decoded); err != nil || !sound(decoded, 1) {
		t.Fatalf("accepted %q, which decodes as %v, %v", document, decoded, err)
	}
	if again, err := bson.Marshal(decoded); err != nil || len(again) < len(document) {
		t.Fatalf("accepted %q, in which the driver finds only %q, %v", document, again, err)
	}
}

func randomDocument(random *rand.Rand, depth int) bson.D {
	keys := []string{"a", "b", "c", "d", "e", "f", "é", "", "a.b", "$gt", "0", "$where"}
	document := bson.D{}
	for range random.IntN(4) {
		document = append(document, bson.E{Key: keys[random.IntN(len(keys))], Value: randomValue(random, depth)})
	}
	return document
}

func randomValue(random *rand.Rand, depth int) any {
	switch choice := random.IntN(4); {
	case depth > 0 && choice == 0:
		return randomDocument(random, depth-1)
	case depth > 0 && choice == 1:
		return bson.A{randomValue(random, depth-1), randomValue(random, depth-1)}
	}
	values := []any{
		nil, true, random.Int32(), -random.Int64(), random.NormFloat64(), `"\[{`, "99999999999999999999", "😀\x00",
		bson.DateTime(random.Int64()), bson.Binary{Data: []byte{0, 1}}, bson.Regex{Pattern: "^a"}, bson.JavaScript("f"),
	}
	return values[random.IntN(len(values))]
}

func TestExactlyTheSoundDocumentsPassInBothEncodings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	outcomes := map[bool]int{}
	for range 2000 {
		document := randomDocument(random, 4)
		text, err := bson.MarshalExtJSON(document, true, false)
		if err != nil {
			t.Fatal(err)
		}
		encoded, err := bson.Marshal(document)
		if err != nil {
			t.Fatal(err)
		}
		want := sound(document, 1)
		outcomes[want]++
		if _, err := Parse(requestOf(deleting(bsonDocument(encoded), false))); (err == nil) != want {
			t.Fatalf("%s as BSON: %v", text, err)
		}
		parsed, err := Parse(requestOf(deleting(jsonDocument(string(text)), false)))
		if (err == nil) != want || want && !bytes.Equal(parsed[0].Filter, encoded) {
			t.Fatalf("%s as JSON: %v, %v", text, parsed, err)
		}
	}
	if outcomes[true] < 200 || outcomes[false] < 200 {
		t.Fatalf("the generator is lopsided: %v", outcomes)
	}
}

func FuzzBSON(f *testing.F) {
	for _, text := range []string{everyType, `{}`, `{"a":1,"b":[{"$where":1}]}`, `{"a":{"$code":"f","$scope":{}}}`} {
		f.Add([]byte(raw(f, text)))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		operations, err := Parse(requestOf(inserting(bsonDocument(document))))
		if err != nil {
			wantRefusal(t, err, wire.ReasonOf(err), "operations")
			return
		}
		checkAccepted(t, operations[0].Document)
	})
}
