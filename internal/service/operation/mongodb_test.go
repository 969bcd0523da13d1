package operation

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A command that MongoDB cannot read fails as a whole, and so would fail every
// request that shares it.
func TestDamageToAnyByteIsRefusedOrReadable(t *testing.T) {
	database := testbed.Client(t).Database(testbed.Database(t))
	original := raw(t, everyType)
	for index := range original {
		var accepted []bson.Raw
		for _, damage := range []byte{0, 1, 2, 3, 4, 6, 7, 9, 0x0d, 0x7f, 0xff, original[index] - 1, original[index] + 1} {
			document := slices.Clone(original)
			document[index] = damage
			if vet(document) == nil {
				checkAccepted(t, document)
				accepted = append(accepted, document)
			}
		}
		if err := database.RunCommand(t.Context(), bson.D{{Key: "ping", Value: 1}, {Key: "comment", Value: accepted}}).Err(); err != nil {
			t.Fatalf("after damage to byte %d: %v", index, err)
		}
	}
}

func TestMongoDBTakesWhatParseBuilds(t *testing.T) {
	database := testbed.Client(t).Database(testbed.Database(t))
	deepest := mustParse(t, inserting(bsonDocument(nestedBSON(100))))
	if _, err := database.Collection("payments").InsertOne(t.Context(), deepest.Document); err != nil {
		t.Fatal(err)
	}
	pipeline := mustParse(t, withStages(slices.Repeat([]string{`{"$set":{"n":{"$add":[1,{"$ifNull":["$n",0]}]}}}`}, 12)...))
	stages := bson.RawValue{Type: bson.TypeArray, Value: pipeline.Document}
	update := bson.D{{Key: "update", Value: "payments"}, {Key: "updates", Value: bson.A{bson.M{"q": pipeline.Filter, "u": stages}}}}
	if err := database.RunCommand(t.Context(), update).Err(); err != nil {
		t.Fatal(err)
	}
	changed := bson.M{"_id": deepest.InsertedID, "n": 12}
	if err := database.Collection("payments").FindOne(t.Context(), changed).Err(); err != nil {
		t.Fatal(err)
	}
}

// MongoDB 8.0 crashes on a conversion to binary subtype 7, however that is spelled.
func TestMongoDBSurvivesEveryConversionThatIsAccepted(t *testing.T) {
	collection := testbed.Client(t).Database(testbed.Database(t)).Collection("payments")
	if _, err := collection.InsertOne(t.Context(), bson.M{"seven": 7, "target": bson.M{"type": "binData", "subtype": 7}}); err != nil {
		t.Fatal(err)
	}
	accepted := map[string]bool{
		`"string"`: true, `2`: true, `{"type": "binData"}`: true,
		`"$target"`: false, `{"$literal": {"type": 5, "subtype": 7}}`: false,
	}
	for _, subtype := range []string{`"$seven"`, `{"$add": [3, 4]}`, `7.0`, `{"$numberLong": "7"}`, `{"$numberDecimal": "7"}`, `263`, `-249`} {
		accepted[`{"type": "binData", "subtype": `+subtype+`}`] = false
	}
	for _, subtype := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 128, 255} {
		accepted[fmt.Sprintf(`{"type": "binData", "subtype": %d}`, subtype)] = subtype != BinaryColumn
	}
	for target, want := range accepted {
		stage := raw(t, `{"$set": {"x": {"$convert": {"input": "ffffff7fffffffff", "format": "hex", "to": `+target+`}}}}`)
		if got := vet(stage) == nil; got != want {
			t.Errorf("a conversion to %s: accepted is %t", target, got)
		} else if got {
			if _, err := collection.UpdateOne(t.Context(), bson.M{}, bson.A{stage}); mongo.IsNetworkError(err) {
				t.Fatalf("after a conversion to %s: %v", target, err)
			}
		}
	}
	for _, arguments := range []string{`1`, `[]`, `{}`, `{"to": {}}`} {
		if flaw := vet(raw(t, `{"$convert": `+arguments+`}`)); flaw != nil {
			t.Errorf("%s, which MongoDB refuses by itself: %v", arguments, flaw.asError())
		}
	}
}
