package testbed_test

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestSharedMongoTakesWritesAndFailPoints(t *testing.T) {
	t.Parallel()
	client := testbed.Client(t)
	if _, err := client.Database(testbed.Database(t)).Collection("c").InsertOne(t.Context(), bson.M{}); err != nil {
		t.Fatal(err)
	}
	off := bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}}
	if err := client.Database("admin").RunCommand(t.Context(), off).Err(); err != nil {
		t.Fatal(err)
	}
}
