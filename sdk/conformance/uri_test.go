//go:build conformance

package conformance

import (
	"errors"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
)

func TestTheHandleGivesAURIThatEndsWithItsTenure(t *testing.T) {
	t.Parallel()
	s := startService(t)
	instance := s.startInstance(t, "--gateway-listen", "127.0.0.1:0")
	inEachLanguage(t, func(t *testing.T, language string) {
		holder := startWorker(t, language, instance.Address).acquire(language, longTTL)
		holder.expect("leading")
		fetch := command{Op: "fenced_uri", Database: s.data}
		uri := holder.tell(fetch).expect("done").URI
		parsed, err := connstring.Parse(uri)
		must(t, err)
		equal(t, "the URI's database", parsed.Database, s.data)
		refusal := holder.tell(command{Op: "fenced_uri", Database: "a.b"}).expectReason("error", "INVALID_FIELD")
		equal(t, "the field", refusal.Field, "database")

		counters := gatewaytest.Connect(t, uri).Database(s.data).Collection("counters")
		_, err = counters.InsertOne(t.Context(), bson.M{"_id": language, "count": 1})
		must(t, err)
		s.revoke(t, language)
		_, err = counters.UpdateByID(t.Context(), language, bson.M{"$inc": bson.M{"count": 1}})
		stale, _ := errors.AsType[mongo.CommandError](err)
		equal(t, "the error of a write after the tenure", stale.Name, "StaleGeneration")
		s.expectCount(t, language, 1)

		// No renewal is due for minutes, so it is this refusal that stops the work.
		holder.tell(fetch).expectReason("error", "LEASE_LOST")
		holder.expectReason("stopping", "LEASE_LOST")
	})
}

func TestAServiceWithoutAGatewayGivesNoURI(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		holder := connectWorker(t, language, command{Endpoints: []string{s.address}}).acquire(language, longTTL)
		holder.expect("leading")
		holder.tell(command{Op: "fenced_uri"}).expectReason("error", "NO_GATEWAY")
		holder.tell(s.increment(holder)).expect("done")
	})
}
