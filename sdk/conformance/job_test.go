//go:build conformance

package conformance

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/period"
)

// The other clients' unit tests read the same file.
func TestTheSharedPeriodsAreThoseOfGo(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("periods.txt")
	must(t, err)
	instant := func(text string) time.Time {
		moment, err := time.Parse(time.RFC3339, text)
		must(t, err)
		return moment
	}
	for _, line := range strings.Split(strings.TrimSpace(string(file)), "\n")[1:] {
		columns := strings.Fields(line)
		length := columns[0]
		if _, err := strconv.Atoi(length); err == nil {
			length += "ms"
		}
		key, slot := parsePeriod(t, length, columns[1]).Current(instant(columns[2]))
		equal(t, "the key of "+line, key, columns[3])
		equal(t, "the start of "+line, slot.GetTime().AsTime(), instant(columns[4]))
		equal(t, "the end of "+line, slot.GetNextTime().AsTime(), instant(columns[5]))
	}
}

func parsePeriod(t *testing.T, length, zone string) period.Period {
	t.Helper()
	location, err := time.LoadLocation(zone)
	must(t, err)
	periods, err := period.Parse(length, location)
	must(t, err)
	return periods
}

// The scenarios share a worker, because starting one costs more than they do.
func TestScheduledJobs(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		w := startWorker(t, language, s.address)
		s.runsOncePerPeriod(t, w, language+"/once")
		s.takesAnEarlyCallForTheNextPeriod(t, w, language+"/early")
		s.neverRunsAfterALaterPeriod(t, w, language+"/late")
		s.reportsOutcomes(t, w, language+"/outcomes")
		s.reportsAndWatchesAnOutcomeAfterALoss(t, w, language+"/lost")
	})
}

// zoneNearNoon keeps the day from changing during a test. These names have the opposite sign to their offset.
func zoneNearNoon() string {
	hours := time.Now().UTC().Hour() - 12
	if hours < 0 {
		return "Etc/GMT" + strconv.Itoa(hours)
	}
	return "Etc/GMT+" + strconv.Itoa(hours)
}

func (s *service) runsOncePerPeriod(t *testing.T, w *worker, name string) {
	daily := command{Op: "lead", Name: name, OncePer: "day", Zone: zoneNearNoon()}
	key, slot := parsePeriod(t, daily.OncePer, daily.Zone).Current(time.Now())
	first := w.send(daily)
	equal(t, "the key", first.expect("leading").JobKey, key)
	granted := s.state(t, name).GetLease().GetSlot()
	// The service fills in these two.
	granted.OverdueAfter = nil
	granted.Backoff = nil
	if !proto.Equal(granted, slot) {
		t.Fatalf("got the slot %v, want %v", granted, slot)
	}

	skipping := daily
	skipping.WaitMillis = new(int64(0))
	w.send(skipping).expectReason("error", "LEASE_HELD")

	second := w.send(daily)
	s.awaitWaiters(t, name, 1)
	first.tell(command{Op: "finish", Fail: true}).expect("done")
	first.expectReason("error", "WORK_FAILED")
	equal(t, "the key of the second try", second.expect("leading").JobKey, key)
	second.finish()
	second.expect("done")

	w.send(skipping).expectReason("error", "JOB_COMPLETED")
	daily.Op = "acquire"
	w.send(daily).expectReason("error", "JOB_COMPLETED")

	daily.JobKey = "mine"
	w.send(daily).expectReason("error", "INVALID_FIELD")
	w.send(command{Op: "lead", Name: name, OncePerMillis: 7000}).expectReason("error", "INVALID_FIELD")

	// A lead that does not wait for ever does not sit out a disabled lease either.
	_, err := s.admin.Disable(t.Context(), &leasedv1.DisableRequest{Name: name})
	must(t, err)
	w.send(command{Op: "lead", Name: name, WaitMillis: new(int64(0))}).expectReason("error", "LEASE_DISABLED")
}

// A call that is delayed gets the same period or a later one, so this holds on a slow machine too.
func (s *service) takesAnEarlyCallForTheNextPeriod(t *testing.T, w *worker, name string) {
	const length = 3 * time.Second
	next := time.Now().Truncate(length).Add(length)
	time.Sleep(time.Until(next.Add(-length / 10)))
	early := w.send(command{Op: "lead", Name: name, OncePerMillis: length.Milliseconds()})
	leading := early.expect("leading")
	slot := s.state(t, name).GetLease().GetSlot()
	start := slot.GetTime().AsTime()
	if start.Before(next) || leading.at.Before(start) {
		t.Fatalf("a call just before %v ran the period of %v at %v", next, start, leading.at)
	}
	equal(t, "the key", leading.JobKey, parsePeriod(t, length.String(), "UTC").Key(start))
	equal(t, "the schedule", slot.GetSchedule(), "once per 3s UTC")
	early.finish()
	early.expect("done")
}

func (s *service) neverRunsAfterALaterPeriod(t *testing.T, w *worker, name string) {
	// This slot is after the worker's period, yet not too far ahead for the service.
	request := rivalRequest(name)
	request.JobKey = "later"
	request.Slot = &leasedv1.Slot{
		Time: timestamppb.New(time.Now().Add(55 * time.Second)), NextTime: timestamppb.New(time.Now().Add(time.Hour)),
	}
	later, err := s.leases.Acquire(t.Context(), request)
	must(t, err)
	_, err = s.leases.Release(t.Context(), &leasedv1.ReleaseRequest{Name: name, Generation: later.GetLease().GetGeneration(), CompleteJob: true})
	must(t, err)
	w.send(command{Op: "lead", Name: name, OncePerMillis: 1000}).expectReason("error", "JOB_COMPLETED")
}

func (s *service) reportsOutcomes(t *testing.T, w *worker, name string) {
	const failure = "the work failed"
	for _, test := range []struct {
		op, jobKey string
		cancel     bool
		finish     command
		ends       string
		kind       leasedv1.OutcomeKind
	}{
		{ends: "done", kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED},
		{jobKey: "a", ends: "done", kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED},
		{finish: command{Fail: true}, ends: "error", kind: leasedv1.OutcomeKind_OUTCOME_KIND_FAILED},
		{cancel: true, ends: "error", kind: leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED},
		{cancel: true, finish: command{Fail: true}, ends: "error", kind: leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED},
		{jobKey: "b", cancel: true, finish: command{IgnoreStop: true}, ends: "error", kind: leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED},
		{op: "acquire", jobKey: "c", finish: command{CompleteJob: true}, ends: "done", kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED},
		{op: "acquire", ends: "done", kind: leasedv1.OutcomeKind_OUTCOME_KIND_UNSPECIFIED},
	} {
		holder := w.send(command{Op: cmp.Or(test.op, "lead"), Name: name, JobKey: test.jobKey})
		generation := holder.expect("leading").Generation
		if test.cancel {
			holder.cancel()
			holder.expect("stopping")
		}
		test.finish.Op = "finish"
		holder.tell(test.finish).expect("done")
		holder.expect(test.ends)

		previous := s.state(t, name).GetPrevious()
		equal(t, "the last generation", previous.GetLease().GetGeneration(), generation)
		outcome := previous.GetOutcome()
		explained := outcome.GetError() != ""
		if outcome.GetKind() != test.kind || explained != (test.ends == "error") || strings.Contains(outcome.GetError(), failure) != test.finish.Fail {
			t.Errorf("%+v: got the outcome %v", test, outcome)
		}
	}
}

func (s *service) reportsAndWatchesAnOutcomeAfterALoss(t *testing.T, w *worker, name string) {
	leader := w.lead(name, longTTL)
	generation := leader.expect("leading").Generation
	watch := w.send(command{Op: "watch", Name: name})
	for _, mark := range []string{"SNAPSHOT_BEGIN", "SNAPSHOT", "SNAPSHOT_END"} {
		equal(t, "the change", watch.expect("change").Type, mark)
	}

	s.revoke(t, name)
	ended := watch.expect("change")
	equal(t, "the change", ended.Type, "ENDED")
	equal(t, "the outcome before the report", ended.Outcome, "")
	leader.tell(s.increment(leader)).expectReason("error", "LEASE_LOST")
	leader.expectReason("stopping", "LEASE_LOST")
	leader.finish()

	reported := watch.expect("change")
	equal(t, "the change", reported.Type, "REPORTED")
	equal(t, "the generation", reported.Generation, generation)
	equal(t, "the end reason", reported.EndReason, "REVOKED")
	equal(t, "the outcome", reported.Outcome, "STOPPED")
}
