//go:build conformance

package conformance

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

const sample = `{
	"_id": {"$oid": "65f1a2b3c4d5e6f708192a3b"},
	"at": {"$date": "2026-05-29T12:34:56.789Z"},
	"amount": {"$numberDecimal": "1234567890.123456789012345678"},
	"large": {"$numberLong": "9007199254740993"},
	"small": {"$numberLong": "7"},
	"count": {"$numberInt": "7"},
	"ratio": {"$numberDouble": "0.5"},
	"bytes": {"$binary": {"base64": "AP8=", "subType": "00"}},
	"text": "naïve ☃",
	"nested": {"z": null, "a": [true]},
	"generation": {"$numberLong": "%d"}
}`

func TestDocumentsArriveWithTheirTypes(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		holder := startWorker(t, language, s.address).acquire(language, longTTL)
		generation := holder.expect("leading").Generation
		write := command{Op: "write_sample", Database: s.data, Collection: language}
		equal(t, "the results", fmt.Sprintf("%+v", holder.tell(write).expect("done").Results), fmt.Sprintf("%+v", []protocol.Result{
			{Inserted: 1, ObjectID: "65f1a2b3c4d5e6f708192a3b"},
			{Inserted: 1},
			{Matched: 1, Modified: 1},
			{Matched: 1, Deleted: 1},
		}))

		var want bson.Raw
		must(t, bson.UnmarshalExtJSON(fmt.Appendf(nil, sample, generation), false, &want))
		stored, err := testbed.Client(t).Database(s.data).Collection(language).FindOne(t.Context(), bson.M{}).Raw()
		must(t, err)
		equal(t, "the stored document", stored.String(), want.String())

		holder.tell(write).expectReason("error", "DUPLICATE_KEY")
	})
}

func TestAJobIsCompletedOnlyByWorkThatFinishes(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		ask := func(op, key string) *call { return w.send(command{Op: op, Name: language, JobKey: key}) }
		begin := func(op, key string) *call {
			t.Helper()
			c := ask(op, key)
			c.expect("leading")
			return c
		}

		failed := begin("lead", "monday")
		failed.tell(command{Op: "finish", Fail: true}).expect("done")
		failed.expectReason("error", "WORK_FAILED")

		cancelled := begin("lead", "monday")
		cancelled.cancel()
		cancelled.expectReason("stopping", "CANCELLED")
		cancelled.finish()
		cancelled.expectReason("error", "CANCELLED")

		quiet := begin("lead", "monday")
		quiet.cancel()
		quiet.expectReason("stopping", "CANCELLED")
		quiet.tell(command{Op: "finish", IgnoreStop: true}).expect("done")
		quiet.expectReason("error", "CANCELLED")

		released := begin("acquire", "monday")
		released.finish()
		released.expect("done")

		finished := begin("lead", "monday")
		queued := ask("lead", "monday")
		s.awaitWaiters(t, language, 1)
		finished.finish()
		finished.expect("done")
		queued.expectReason("error", "JOB_COMPLETED")

		completed := begin("acquire", "tuesday")
		completed.tell(command{Op: "finish", CompleteJob: true}).expect("done")
		completed.expect("done")
		ask("acquire", "tuesday").expectReason("error", "JOB_COMPLETED")

		// A job that its last write completed stays so, whatever becomes of the work.
		written := begin("lead", "wednesday")
		last := s.increment(written)
		last.CompleteJob = true
		written.tell(last).expect("done")
		written.tell(command{Op: "finish", Fail: true}).expect("done")
		written.expectReason("error", "WORK_FAILED")
		ask("lead", "wednesday").expectReason("error", "JOB_COMPLETED")
	})
}

func TestMisuseAndRefusalsAreTypedErrors(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		for _, bad := range []struct {
			field   string
			command command
		}{
			{"ttl", command{Op: "lead", Name: language, TTLMillis: 499}},
			{"ttl", command{Op: "acquire", Name: language, TTLMillis: 25 * 3600 * 1000}},
			{"name", command{Op: "lead", Name: strings.Repeat("é", 129)}},
			{"holder", command{Op: "lead", Name: language, Holder: "two\nlines"}},
			{"value", command{Op: "acquire", Name: language, Value: strings.Repeat("v", 4097)}},
			{"name", command{Op: "watch", Name: "two\nlines"}},
		} {
			equal(t, "the field", w.send(bad.command).expectReason("error", "INVALID_FIELD").Field, bad.field)
		}

		holder := w.acquire(language, longTTL)
		holder.expect("leading")
		w.acquire(language, longTTL).expectReason("error", "LEASE_HELD")
		w.send(command{Op: "acquire", Name: language, WaitMillis: new(int64(300))}).expectReason("error", "LEASE_HELD")

		unmatched, forbidden, jobless := s.increment(holder), s.increment(holder), s.increment(holder)
		unmatched.ExpectMatched, forbidden.Database, jobless.CompleteJob = new(int64(1)), s.database, true
		holder.tell(unmatched).expectReason("error", "EXPECTATION_FAILED")
		holder.tell(forbidden).expectReason("error", "WRITE_REJECTED")
		holder.tell(jobless).expectReason("error", "INVALID_FIELD")

		// None of that cost the tenure, and zero is an expectation too.
		unmatched.ExpectMatched = new(int64(0))
		holder.tell(unmatched).expect("done")
		holder.tell(unmatched).expectReason("error", "EXPECTATION_FAILED")

		holder.finish()
		holder.expect("done")
		holder.tell(s.increment(holder)).expectReason("error", "LEASE_LOST")
		s.expectCount(t, language, 1)

		_, err := s.admin.Disable(t.Context(), &leasedv1.DisableRequest{Name: language})
		must(t, err)
		w.acquire(language, longTTL).expectReason("error", "LEASE_DISABLED")
	})
}

func TestAllLanguagesShareOneElection(t *testing.T) {
	t.Parallel()
	t.Run("all", func(t *testing.T) {
		const name = "election"
		s := startService(t)
		other := s.startInstance(t)
		generation := s.take(t, name)
		var candidates []*call
		for _, language := range languages {
			candidates = append(candidates, startWorker(t, language, s.address, other.Address).lead(name, shortTTL))
			s.awaitWaiters(t, name, len(candidates))
		}
		s.release(t, name, generation)

		// In the first round each leader is revoked and queues again; in the second it is killed.
		for turn := range 2 * len(candidates) {
			leader := candidates[turn%len(candidates)]
			next := leader.expect("leading").Generation
			if next <= generation {
				t.Fatalf("generation %d followed %d", next, generation)
			}
			generation = next
			leader.tell(s.increment(leader)).expect("done")
			for _, candidate := range candidates {
				equal(t, "events of the other candidates", len(candidate.events), 0)
			}
			if turn >= len(candidates) {
				leader.worker.Kill()
				continue
			}
			s.revoke(t, name)
			leader.expectReason("stopping", "LEASE_LOST")
			leader.tell(s.increment(leader)).expectReason("error", "LEASE_LOST")
			leader.finish()
			testbed.Eventually(t, "the next leader, and the last one back in the queue", func() bool {
				state := s.state(t, name)
				return state.GetLease() != nil && len(state.GetWaiters()) == len(candidates)-1
			})
		}
		s.expectCount(t, name, 2*len(candidates))
	})
}
