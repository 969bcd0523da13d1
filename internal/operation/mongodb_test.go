package operation

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testbed"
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
