//go:build conformance

package conformance

import (
	"errors"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

func TestTakingSeveralLeases(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		oppositeOrdersDoNotDeadlock(t, s, w, language+"/order/")
		aWaitThatEndsReleasesThoseTaken(t, s, w, language+"/wait/")
		aLossWhileWaitingStartsAgain(t, s, w, language+"/again/")
		theJobBelongsToTheMainName(t, s, w, language+"/job/")
		repeatedNamesAndTooManyAreRefused(t, s, w, language+"/refused")
	})
}

func oppositeOrdersDoNotDeadlock(t *testing.T, s *service, w *worker, prefix string) {
	// By UTF-16 code units, which is how Java and JavaScript compare, these two sort the other way round.
	low, high := prefix+"\uff5e", prefix+"\U0001f600"
	rival := s.take(t, low)
	first := w.hold(command{Op: "lead", Name: high, Also: []string{low}})
	s.awaitWaiters(t, low, 1)
	second := w.hold(command{Op: "acquire", Name: low, Also: []string{high}})
	s.awaitWaiters(t, low, 2)
	s.expectNeverGranted(t, high)

	s.release(t, low, rival)
	for _, holder := range []*call{first, second} {
		granted := holder.expect("leading")
		equal(t, "the handle's name", granted.Name, holder.Name)
		s.expectHeld(t, holder.Name, granted.Generation)
		other := protocol.Tenure{Name: holder.Also[0], Generation: s.state(t, holder.Also[0]).GetLease().GetGeneration()}
		equal(t, "the other tenures", fmt.Sprint(granted.Also), fmt.Sprint([]protocol.Tenure{other}))
		holder.finish()
		holder.expect("done")
	}
	s.awaitReleased(t, low)
	s.awaitReleased(t, high)
}

func aWaitThatEndsReleasesThoseTaken(t *testing.T, s *service, w *worker, prefix string) {
	taken := prefix + "taken"
	s.take(t, taken)
	wait := int64(500)
	w.hold(command{Op: "acquire", Name: prefix + "a", Also: []string{taken}, WaitMillis: &wait}).expectReason("error", "LEASE_HELD")
	s.awaitReleased(t, prefix+"a")

	s.awaitWaiters(t, taken, 0)
	cancelled := w.hold(command{Op: "lead", Name: taken, Also: []string{prefix + "b"}})
	s.awaitWaiters(t, taken, 1)
	cancelled.cancel()
	cancelled.expectReason("error", "CANCELLED")
	s.awaitReleased(t, prefix+"b")
}

func aLossWhileWaitingStartsAgain(t *testing.T, s *service, w *worker, prefix string) {
	low, high := prefix+"a", prefix+"b"
	rival := s.take(t, high)
	holder := w.hold(command{Op: "acquire", Name: low, Also: []string{high}, TTLMillis: shortTTL.Milliseconds()})
	s.awaitWaiters(t, high, 1)
	revoked := s.state(t, low).GetLease().GetGeneration()
	s.revoke(t, low)
	testbed.Eventually(t, "the lost lease to be taken again", func() bool { return s.state(t, low).GetLease().GetGeneration() > revoked })

	s.release(t, high, rival)
	s.expectHeld(t, low, holder.expect("leading").Generation)
	holder.tell(s.increment(holder)).expect("done")

	// Nothing is written now, so it is a renewal of the other lease that brings the news.
	s.revoke(t, high)
	equal(t, "the end reason", holder.expectReason("stopping", "LEASE_LOST").EndReason, "REVOKED")
}

func theJobBelongsToTheMainName(t *testing.T, s *service, w *worker, prefix string) {
	other, main := prefix+"a", prefix+"b"
	job := command{Op: "lead", Name: main, Also: []string{other}, JobKey: "today", Value: "mine"}
	leader := w.hold(job)
	leader.expect("leading")
	equal(t, "the main lease's value", s.state(t, main).GetLease().GetValue(), "mine")
	equal(t, "the other lease's value", s.state(t, other).GetLease().GetValue(), "")
	equal(t, "the other lease's job key", s.state(t, other).GetLease().GetJobKey(), "")

	// The work ends before it has heard of this loss, and must not complete the job.
	s.revoke(t, other)
	leader.finish()
	leader.expect("leading")
	leader.finish()
	leader.expect("done")
	w.hold(job).expectReason("error", "JOB_COMPLETED")
	s.awaitReleased(t, other)
}

func repeatedNamesAndTooManyAreRefused(t *testing.T, s *service, w *worker, name string) {
	var sixteen []string
	for index := range 16 {
		sixteen = append(sixteen, fmt.Sprint(name, index))
	}
	for _, also := range [][]string{{name}, {name + "0", name + "0"}, sixteen} {
		equal(t, "the field", w.hold(command{Op: "lead", Name: name, Also: also}).expectReason("error", "INVALID_FIELD").Field, "also")
	}
	s.expectNeverGranted(t, name)
}

func TestLosingOneOfSeveralLeasesEndsTheWorkAndItsWrites(t *testing.T) {
	t.Parallel()
	s := startService(t)
	instance := s.startInstance(t, "--gateway-listen", "127.0.0.1:0")
	inEachLanguage(t, func(t *testing.T, language string) {
		other := language + "/other"
		leader := startWorker(t, language, instance.Address).hold(command{Op: "lead", Name: language, Also: []string{other}})
		generation := leader.expect("leading").Generation
		uri := leader.tell(command{Op: "fenced_uri", Database: s.data}).expect("done").URI
		counters := gatewaytest.Connect(t, uri).Database(s.data).Collection("counters")
		increment := bson.M{"$inc": bson.M{"count": 1}}
		leader.tell(s.increment(leader)).expect("done")
		_, err := counters.UpdateByID(t.Context(), language, increment)
		must(t, err)
		s.expectCount(t, language, 2)

		// No renewal is due for minutes, so only the fence stops these writes.
		s.revoke(t, other)
		_, err = counters.UpdateByID(t.Context(), language, increment)
		stale, _ := errors.AsType[mongo.CommandError](err)
		equal(t, "the error of a write through the URI", stale.Name, "StaleGeneration")
		leader.tell(s.increment(leader)).expectReason("error", "LEASE_LOST")
		equal(t, "the end reason", leader.expectReason("stopping", "LEASE_LOST").EndReason, "REVOKED")
		s.expectCount(t, language, 2)
		s.expectHeld(t, language, generation)

		// With an hour's TTL, it can lead again only if it released both.
		leader.finish()
		leader.expect("leading")
		leader.tell(s.increment(leader)).expect("done")
		s.expectCount(t, language, 3)
	})
}
