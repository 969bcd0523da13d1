package server

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func TestReleaseSaysWhatItFound(t *testing.T) {
	n := alone(t)
	want := func(name string, generation int64, outcome, reason string) {
		t.Helper()
		got, err := n.Release(n.ctx, &leasedv1.ReleaseRequest{Name: name, Generation: generation})
		mustSucceed(t, err)
		wantEqual(t, "the outcome", got.GetOutcome().String(), "RELEASE_OUTCOME_"+outcome)
		wantEqual(t, "the end reason", got.GetEndReason().String(), "END_REASON_"+reason)
	}
	n.hold("job")
	want("typo", 1, "NOT_FOUND", "UNSPECIFIED")
	want("job", 2, "NOT_FOUND", "UNSPECIFIED")
	want("job", 1, "RELEASED", "RELEASED")
	want("job", 1, "ALREADY_ENDED", "RELEASED")
	n.hold("job")
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "job"})
	mustSucceed(t, err)
	want("job", 2, "ALREADY_ENDED", "REVOKED")
	n.hold("job")
	want("job", 2, "ALREADY_ENDED", "REVOKED")
	_, err = n.own.Collection("history").DeleteMany(n.ctx, bson.M{})
	mustSucceed(t, err)
	want("job", 2, "NOT_FOUND", "UNSPECIFIED")
}

func TestBansShowWhileTheyLast(t *testing.T) {
	n := alone(t)
	for name, ban := range map[string]float64{"long": 3600, "short": 0.001} {
		n.hold(name)
		_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: name, Reason: "stuck", Ban: seconds(ban), Force: true})
		mustSucceed(t, err)
	}
	testbed.Eventually(t, "the short ban to end", func() bool { return len(n.state("short").GetBans()) == 0 })
	active, err := n.List(n.ctx, &leasedv1.ListRequest{ActiveOnly: true})
	mustSucceed(t, err)
	if len(active.GetStates()) != 1 {
		t.Fatalf("the active leases are %v", active)
	}
	for _, state := range []*leasedv1.LeaseState{n.state("long"), active.GetStates()[0]} {
		if len(state.GetBans()) != 1 {
			t.Fatalf("the state is %v", state)
		}
		ban := state.GetBans()[0]
		wantEqual(t, "the ban", ban.GetHolder()+" "+ban.GetReason(), "holder stuck")
		wantEqual(t, "its hours", ban.GetUntil().AsTime().Sub(state.GetPrevious().GetEndedAt().AsTime()).Hours(), 1)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestRetryAdviceFitsTheRequest(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.failCommands(bson.M{"errorCode": 64}, "find", "aggregate", "commitTransaction")
	const (
		failed  = "MongoDB did not complete the request"
		unknown = failed + "; the outcome is unknown"
		retry   = unknown + ", so only a copy with the same request_id is safe to send, to any instance"
	)
	for i, test := range []struct {
		err  error
		want string
	}{
		{errorOf(n.Get(n.ctx, &leasedv1.GetRequest{Name: "job"})), failed},
		{errorOf(n.List(n.ctx, &leasedv1.ListRequest{})), failed},
		{errorOf(n.History(n.ctx, &leasedv1.HistoryRequest{Name: "job"})), failed},
		{errorOf(n.Check(n.ctx, &leasedv1.CheckRequest{Name: "job", Generation: 1})), failed},
		{n.renew(held), unknown},
		{errorOf(n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "other"})), unknown},
		{errorOf(n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "other"})), unknown},
		{errorOf(n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "other", RequestId: "id"})), retry},
		{errorOf(n.write(held, "", n.increment("count"))), unknown},
		{errorOf(n.write(held, "id", n.increment("count"))), retry},
	} {
		wantDetails(t, test.err, wire.StoreUnavailable)
		wantEqual(t, fmt.Sprint("message ", i), wire.FromError(test.err).Message, test.want)
	}
}

// command runs a command, given as Extended JSON, on the users' database.
func (s *site) command(text string) {
	s.t.Helper()
	var command bson.D
	mustSucceed(s.t, bson.UnmarshalExtJSON([]byte(text), false, &command))
	mustSucceed(s.t, s.data.RunCommand(s.ctx, command).Err())
}

// wantNamed checks that a refusal names something in its message and its metadata, and quotes no secret.
func wantNamed(t *testing.T, err error, reason wire.Reason, key, name string) {
	t.Helper()
	wantDetails(t, err, reason, key, name)
	refusal := wire.FromError(err)
	if !strings.Contains(refusal.Message, name) || strings.Contains(fmt.Sprint(refusal.Message, refusal.Details), "secret") {
		t.Errorf("got %v with %v, want it to name %s and no secret", err, refusal.Details, name)
	}
}

func TestADuplicateKeyNamesItsIndex(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	n.command(`{"createIndexes": "users", "indexes": [
		{"key": {"email": 1}, "name": "one email each", "unique": true},
		{"key": {"login": 1}, "name": "login", "unique": true, "collation": {"locale": "en", "strength": 2}}]}`)
	const email = `"a index: secret dup key: b"`
	n.mustWrite(held, n.insert("users", `{"_id": "secret", "email": `+email+`, "login": "secret"}`), n.insert("users", `{"_id": 2}`))
	for index, operation := range map[string]*leasedv1.Operation{
		"_id_":           n.insert("users", `{"_id": "secret", "email": 3, "login": 3}`),
		"login":          n.insert("users", `{"email": 3, "login": "SECRET"}`),
		"one email each": n.update("users", &leasedv1.Update{Filter: jsonDocument(`{"_id": 2}`), Update: jsonDocument(`{"$set": {"email": ` + email + `}}`)}),
	} {
		for range 2 { // The second answer comes from the receipt.
			_, err := n.write(held, index, operation)
			wantNamed(t, err, wire.DuplicateKey, "index", index)
		}
	}
}

func TestAValidatorsRefusalNamesItsFields(t *testing.T) {
	n := alone(t)
	held := n.hold("job")
	n.mustWrite(held, n.insert("users", `{"_id": "secret", "age": {"propertyName": "secret"}, "home": {"zip": "secret"}, "pets": [{"kind": "secret"}]}`))
	touch := n.update("users", &leasedv1.Update{Filter: jsonDocument(`{}`), Update: jsonDocument(`{"$set": {"seen": 1}}`)})
	for _, test := range []struct{ validator, fields string }{
		{`{"$jsonSchema": {"required": ["name", "age"]}}`, `["name"]`},
		{`{"$jsonSchema": {"properties": {"age": {"bsonType": "int"}, "home": {"properties": {"zip": {"maxLength": 5}}}}}}`, `["age","home.zip"]`},
		{`{"$jsonSchema": {"properties": {"pets": {"items": {"required": ["name"]}}}}}`, `["pets.name"]`},
		{`{"$jsonSchema": {"properties": {"_id": {}, "age": {}, "home": {}, "pets": {}}, "additionalProperties": false}}`, `["seen"]`},
		{`{"$jsonSchema": {"anyOf": [{"required": ["a"]}, {"required": ["a", "b"]}]}}`, `["a","b"]`},
		{`{"age": {"$gte": 18}, "$or": [{"home.zip": 1}, {"phone": {"$exists": true}}]}`, `["age","home.zip","phone"]`},
		{`{"$expr": {"$eq": ["$_id", 1]}}`, ""},
	} {
		n.command(`{"collMod": "users", "validator": ` + test.validator + `}`)
		_, err := n.write(held, "", touch)
		wantNamed(t, err, wire.WriteRejected, "fields", test.fields)
	}
}

func TestAnErrorLabeledTransientIsNoFinalRefusal(t *testing.T) {
	n := newSite(t).start()
	held := n.hold("job")
	n.mustWrite(held, n.insert("items", `{}`))
	// Where MongoDB has no bulkWrite, this is a command that only the write sends.
	remove := n.remove("items", `{}`)
	const unlisted = 96 // OperationFailed
	labels := []string{"RetryableWriteError", "RetryableError", "SystemOverloadedError"}
	for _, label := range labels {
		n.failCommandsIn(bson.M{"times": 1}, bson.M{"errorCode": unlisted, "errorLabels": bson.A{label}}, "bulkWrite", "delete")
		_, err := n.write(held, label, remove, n.increment("count"))
		wantDetails(t, err, wire.StoreUnavailable)
		_, err = n.write(held, label, remove, n.increment("count"))
		mustSucceed(t, err)
	}
	n.wantCount("count", len(labels))
}
