package server

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestANarrowPrincipalsScansReadOnlyItsOwnLeases(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	owner := newAccount("owner", "*", "hold")
	narrow := newAccount("narrow", "", "")
	narrow.entry += `  allow: [{leases: ["d", "b/*", "b/1", "a"], permissions: [read, admin]}]` + "\n"
	api := launch(t, Config{Database: s.own.Name(), AuthFile: authFileOf(t, owner, narrow)}).dial(t, nil)
	for _, name := range []string{"a", "ab", "b/1", "b/2", "c", "d", "e"} {
		_, err := api.Release(owner.context(t), &leasedv1.ReleaseRequest{Name: name, Generation: api.take(owner.context(t), t, name, "host")})
		mustSucceed(t, err)
	}
	// MongoDB's profiler counts the documents that each query returns.
	mustSucceed(t, s.own.RunCommand(s.ctx, bson.D{{Key: "profile", Value: 2}}).Err())
	ctx := narrow.context(t)

	var names []string
	for request := (&leasedv1.ListRequest{PageSize: 1}); len(names) == 0 || request.GetPageToken() != ""; {
		page, err := api.List(ctx, request)
		mustSucceed(t, err)
		names = append(names, page.GetStates()[0].GetName())
		request.PageToken = page.GetNextPageToken()
	}
	wantEqual(t, "the pages", strings.Join(names, " "), "a b/1 b/2 d")

	stream, err := api.Watch(ctx, &leasedv1.WatchRequest{})
	mustSucceed(t, err)
	w := &watching{t: t, stream: stream}
	w.expect("SNAPSHOT_BEGIN")
	for _, name := range names {
		w.expect(fmt.Sprintf("SNAPSHOT %s 1 END_REASON_RELEASED", name))
	}
	w.expect("SNAPSHOT_END")

	purged, err := api.Purge(ctx, &leasedv1.PurgeRequest{Idle: seconds(0)})
	mustSucceed(t, err)
	wantEqual(t, "purged leases", purged.GetPurged(), 4)
	wantEqual(t, "other leases", s.stored("leases", bson.M{"_id": bson.M{"$in": bson.A{"ab", "c", "e"}}}), 3)

	returning := func(count int) int {
		return s.stored("system.profile", bson.M{"command.find": "leases", "nreturned": bson.M{"$gte": count}})
	}
	testbed.Eventually(t, "the profiler to show the scans of b/", func() bool { return returning(2) > 0 })
	wantEqual(t, "scans that read past a pattern", returning(3), 0)
}
