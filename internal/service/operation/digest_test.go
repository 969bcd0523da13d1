package operation

import (
	"bytes"
	"encoding/hex"
	"testing"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestDigestIsStable(t *testing.T) {
	request := requestOf(
		inserting(bsonDocument(raw(t, `{"_id":1}`))), expecting(1, withOperators(`{"$inc":{"n":1}}`)),
		withStages(`{"$unset":"n"}`), withReplacement(`{"n":2}`), deleting(jsonDocument(`{}`), true),
	)
	// Stored receipts hold this value: a change would refuse replays across an upgrade.
	const want = "71b3a46d91404fa376f891116af20275"
	if got := hex.EncodeToString(Digest(request)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDigestTellsRequestsApart(t *testing.T) {
	a, b := jsonDocument(`{"a":1}`), jsonDocument(`{"b":1}`)
	requests := []*leasedv1.FencedWriteRequest{
		requestOf(), {Generation: 2}, {Generation: 1, CompleteJob: true},
		requestOf(inserting(a), inserting(b)), requestOf(inserting(b), inserting(a)),
	}
	for _, operation := range []*leasedv1.Operation{
		nil, into("ab", "c"), into("a", "bc"),
		inserting(a), inserting(b), inserting(bsonDocument([]byte(a.GetJson()))),
		deleting(a, false), deleting(b, false), deleting(a, true),
		expecting(0, deleting(a, false)), expecting(1, deleting(a, false)),
		updating(&leasedv1.Update{Filter: a, Update: a}),
		updating(&leasedv1.Update{Filter: a, Update: b}),
		updating(&leasedv1.Update{Filter: b, Update: a}),
		updating(&leasedv1.Update{Filter: a, Update: a, Many: true}),
		updating(&leasedv1.Update{Filter: a, Update: a, Upsert: true}),
		updating(&leasedv1.Update{Filter: a, Pipeline: []*leasedv1.Document{a}}),
		updating(&leasedv1.Update{Filter: a, Pipeline: []*leasedv1.Document{b}}),
		replacing(&leasedv1.Replace{Filter: a, Replacement: a}),
		replacing(&leasedv1.Replace{Filter: a, Replacement: b}),
		replacing(&leasedv1.Replace{Filter: b, Replacement: a}),
		replacing(&leasedv1.Replace{Filter: a, Replacement: a, Upsert: true}),
	} {
		requests = append(requests, requestOf(operation))
	}
	for index, request := range requests {
		for _, other := range requests[:index] {
			if bytes.Equal(Digest(request), Digest(other)) {
				t.Errorf("%v has the digest of %v", request, other)
			}
		}
	}
}
