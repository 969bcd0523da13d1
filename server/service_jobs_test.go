package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// hourly asks for the slot that is so many hours after a start.
func hourly(name string, start time.Time, hour int) *leasedv1.AcquireRequest {
	at := start.Add(time.Duration(hour) * time.Hour)
	return &leasedv1.AcquireRequest{
		Name: name, Holder: fmt.Sprint("host", hour), JobKey: fmt.Sprint("hour", hour), Ttl: seconds(600),
		Slot: &leasedv1.Slot{Time: timestamppb.New(at), NextTime: timestamppb.New(at.Add(time.Hour)), Schedule: "@hourly"},
	}
}

func hoursAgo(hours int) time.Time {
	return time.Now().Add(-time.Duration(hours) * time.Hour).Truncate(time.Second).UTC()
}

func (n *node) trySlot(request *leasedv1.AcquireRequest) error {
	_, err := n.AcquireSlot(n.ctx, &leasedv1.AcquireSlotRequest{Acquire: request})
	return err
}

func (n *node) finish(held *leasedv1.Lease, outcome *leasedv1.Outcome) {
	n.t.Helper()
	_, err := n.Release(n.ctx, &leasedv1.ReleaseRequest{
		Name: held.GetName(), Generation: held.GetGeneration(), Outcome: outcome,
		CompleteJob: outcome.GetKind() == leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED,
	})
	mustSucceed(n.t, err)
}

func workDone() *leasedv1.Outcome {
	return &leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_COMPLETED}
}

func workFailed(status int32) *leasedv1.Outcome {
	return &leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_FAILED, ExitStatus: status}
}

func (n *node) forget(name, jobKey string) bool {
	n.t.Helper()
	forgot, err := n.ForgetJob(n.ctx, &leasedv1.ForgetJobRequest{Name: name, JobKey: jobKey, Reason: "again"})
	mustSucceed(n.t, err)
	return forgot.GetForgotten()
}

func TestWaitingSlotsNeverRunAfterALaterOne(t *testing.T) {
	one := alone(t)
	two := one.start()
	start := hoursAgo(6)
	_, err := one.Disable(one.ctx, &leasedv1.DisableRequest{Name: "export"})
	mustSucceed(t, err)
	waiting := map[int]<-chan acquired{}
	var holders []string
	for place, hour := range []int{3, 5, 1, 2, 4} {
		request := hourly("export", start, hour)
		waiting[hour] = []*node{one, two}[place%2].queue(one.ctx, request)
		holders = append(holders, request.GetHolder())
		one.awaitQueue("export", holders...)
	}
	_, err = one.Enable(one.ctx, &leasedv1.EnableRequest{Name: "export"})
	mustSucceed(t, err)

	one.finish((<-waiting[3]).lease, workDone())
	fifth := (<-waiting[5]).lease
	// These do not have to reach the head of the queue to learn it.
	for _, hour := range []int{1, 2} {
		wantDetails(t, (<-waiting[hour]).err, wire.SlotSuperseded, "later_slot", start.Add(3*time.Hour).Format(time.RFC3339))
	}
	_, err = two.FencedWrite(two.ctx, &leasedv1.FencedWriteRequest{
		Name: "export", Generation: fifth.GetGeneration(), CompleteJob: true, Operations: []*leasedv1.Operation{two.increment("exports")},
	})
	mustSucceed(t, err)
	two.release(fifth)
	wantDetails(t, (<-waiting[4]).err, wire.SlotSuperseded)

	wantEqual(t, "leases purged", one.purge("", 0), 0)
	wantDetails(t, one.trySlot(hourly("export", start, 4)), wire.SlotSuperseded)
	one.finish(one.grant(&leasedv1.AcquireRequest{Name: "export", JobKey: "hour4"}), workDone())
	wantEqual(t, "the last success after a backfill", one.state("export").GetJob().GetLastSuccess().GetJobKey(), "hour5")

	wantDetails(t, one.trySlot(hourly("export", start, 5)), wire.JobCompleted)
	wantEqual(t, "forgotten", two.forget("export", "hour5"), true)
	mustSucceed(t, one.trySlot(hourly("export", start, 5)))
	wantDetails(t, one.trySlot(hourly("export", start, 7)), wire.SlotAhead)
}

func TestTriesAndBackoffHoldAcrossInstances(t *testing.T) {
	one := alone(t)
	two := one.start()
	request := hourly("export", hoursAgo(0), 0)
	request.Slot.MaxTries = 2
	request.Ttl = seconds(0.5)
	wantEqual(t, "the try that crashes", one.grant(request).GetTryNumber(), 1)
	request.Ttl = seconds(600)
	second := (<-two.queue(two.ctx, proto.CloneOf(request))).lease
	wantEqual(t, "the next try", second.GetTryNumber(), 2)
	wantDetails(t, one.trySlot(request), wire.LeaseHeld)
	two.finish(second, workFailed(7))
	request.RequestId = "third"
	for _, n := range []*node{one, two} {
		wantDetails(t, n.trySlot(request), wire.SlotExhausted, "tries", 2)
	}
	wantEqual(t, "the last try's exit status", one.state("export").GetJob().GetLastTry().GetOutcome().GetExitStatus(), 7)

	wantEqual(t, "forgotten", one.forget("export", "hour0"), true)
	request.RequestId = ""
	request.Slot.Backoff = seconds(3600)
	first := one.grant(request)
	waiter := two.queue(two.ctx, proto.CloneOf(request))
	one.awaitQueue("export", "host0")
	one.finish(first, workFailed(1))
	wantDetails(t, (<-waiter).err, wire.SlotBackoff, "tries", 1)
}

func TestBadSlotsAndOutcomesNameTheirField(t *testing.T) {
	n := alone(t)
	for field, spoil := range map[string]func(*leasedv1.AcquireRequest){
		"slot":               func(r *leasedv1.AcquireRequest) { r.JobKey = "" },
		"slot.time":          func(r *leasedv1.AcquireRequest) { r.Slot.Time = timestamppb.New(time.Time{}) },
		"slot.next_time":     func(r *leasedv1.AcquireRequest) { r.Slot.NextTime = r.GetSlot().GetTime() },
		"slot.schedule":      func(r *leasedv1.AcquireRequest) { r.Slot.Schedule = "0\t2" },
		"slot.overdue_after": func(r *leasedv1.AcquireRequest) { r.Slot.OverdueAfter = seconds(-1) },
		"slot.max_tries":     func(r *leasedv1.AcquireRequest) { r.Slot.MaxTries = -1 },
		"slot.backoff":       func(r *leasedv1.AcquireRequest) { r.Slot.Backoff = seconds(86401) },
	} {
		request := hourly("export", hoursAgo(0), 0)
		spoil(request)
		wantDetails(t, n.trySlot(request), wire.FieldInvalid, "field", field)
	}
	wantDetails(t, n.trySlot(&leasedv1.AcquireRequest{Name: "export"}), wire.FieldInvalid, "field", "slot")
	_, err := n.Release(n.ctx, &leasedv1.ReleaseRequest{Name: "export", Generation: 1, Outcome: &leasedv1.Outcome{}})
	wantDetails(t, err, wire.FieldInvalid, "field", "outcome.kind")
}

func TestSlotsWaitForTheSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	n := s.start()
	request := hourly("export", hoursAgo(0), 0)
	if err := n.trySlot(request); wire.ReasonOf(err) != wire.UpgradeNeeded || !strings.Contains(err.Error(), "leased upgrade") {
		t.Errorf("AcquireSlot: %v", err)
	}
	_, err := n.ListJobs(n.ctx, &leasedv1.ListJobsRequest{})
	wantDetails(t, err, wire.UpgradeNeeded)
	held := n.grant(request)
	n.finish(held, workDone())
	if state := n.state("export"); held.GetSlot() != nil || state.GetJob() != nil || state.GetPrevious().GetOutcome() != nil {
		t.Errorf("format 1 has stored %v", state)
	}

	_, err = s.upgrade()
	mustSucceed(t, err)
	testbed.Eventually(t, "the instance to notice", func() bool { return wire.ReasonOf(n.trySlot(request)) == wire.JobCompleted })
	listed, err := n.ListJobs(n.ctx, &leasedv1.ListJobsRequest{})
	mustSucceed(t, err)
	if states := listed.GetStates(); len(states) != 1 || states[0].GetJob().GetLastSuccess().GetJobKey() != "hour0" {
		t.Errorf("the jobs are %v", states)
	}
}

func overdueCount(t *testing.T, reader metric.Reader) int64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	mustSucceed(t, reader.Collect(t.Context(), &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, instrument := range scope.Metrics {
			if instrument.Name == "leased.jobs.overdue" {
				return instrument.Data.(metricdata.Gauge[int64]).DataPoints[0].Value
			}
		}
	}
	return -1
}

func TestTheServiceNoticesAMissedRun(t *testing.T) {
	t.Parallel()
	operator := newAccount("operator", "*", "read, hold, admin")
	team := newAccount("team", "a/*", "read")
	scraper := newAccount("scraper", "", "")
	reader := metric.NewManualReader()
	s := newSite(t)
	s.ctx = operator.context(t)
	running := launch(t, Config{
		Database: s.own.Name(), AuthFile: authFileOf(t, operator, team, scraper),
		MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), MetricsHandler: http.HandlerFunc(answerOK),
	})
	n := &node{running.dial(t, nil), s, running}
	n.hold("a/plain")
	now := hoursAgo(0)
	n.finish(n.grant(hourly("a/fine", now, 0)), workDone())
	n.finish(n.grant(hourly(`a/"missed"`, now, -3)), workDone())
	failing := hourly("b/failing", now, 0)
	failing.Slot.OverdueAfter = seconds(0.2)
	n.finish(n.grant(failing), workFailed(1))
	testbed.Eventually(t, "two overdue jobs", func() bool { return overdueCount(t, reader) == 2 })

	var listed []string
	for request := (&leasedv1.ListJobsRequest{PageSize: 1}); len(listed) == 0 || request.GetPageToken() != ""; {
		page, err := n.ListJobs(team.context(t), request)
		mustSucceed(t, err)
		job := page.GetStates()[0].GetJob()
		listed = append(listed, fmt.Sprintln(page.GetStates()[0].GetName(), job.GetSlot().GetSchedule(), job.GetOverdue(), job.GetOverdueAt().AsTime().Sub(now)))
		request.PageToken = page.GetNextPageToken()
	}
	wantEqual(t, "the team's jobs", strings.Join(listed, ""), "a/\"missed\" @hourly true -1h0m0s\na/fine @hourly false 2h0m0s\n")

	_, page := running.fetch(t, "/metrics", team.visit())
	success := n.state("a/fine").GetJob().GetLastSuccess().GetCompletedAt().GetSeconds()
	for _, line := range []string{
		`leased_job_overdue{lease="a/\"missed\""} 1`, `leased_job_overdue{lease="a/fine"} 0`,
		fmt.Sprint(`leased_job_last_success_timestamp_seconds{lease="a/fine"} `, float64(success)),
	} {
		if !strings.Contains(page, line+"\n") || strings.Contains(page, "b/failing") {
			t.Errorf("the team must see %s, and no other team's job:\n%s", line, page)
		}
	}
	if _, page := running.fetch(t, "/metrics", scraper.visit()); strings.Contains(page, "lease=") {
		t.Errorf("a scraper that may read nothing got:\n%s", page)
	}

	n.finish(n.grant(&leasedv1.AcquireRequest{Name: "b/failing", JobKey: "hour0"}), workDone())
	for _, want := range []bool{true, false} {
		retired, err := n.RetireJob(n.ctx, &leasedv1.RetireJobRequest{Name: `a/"missed"`})
		mustSucceed(t, err)
		wantEqual(t, "retired", retired.GetRetired(), want)
	}
	testbed.Eventually(t, "no overdue job", func() bool { return overdueCount(t, reader) == 0 })
	wantEqual(t, "leases purged", n.purge("", 0), 1)
}

func TestJobSeriesAreCapped(t *testing.T) {
	jobs := make([]jobHealth, maxJobSeries+5)
	for i := range jobs {
		jobs[i].name = fmt.Sprint(i)
	}
	families, err := jobSeries(jobs).Gather()
	mustSucceed(t, err)
	wantEqual(t, families[0].GetName(), len(families[0].GetMetric()), maxJobSeries)
	wantEqual(t, families[1].GetName(), families[1].GetMetric()[0].GetGauge().GetValue(), 5)
}

// TestListingJobsReadsNoOtherLease asks MongoDB's profiler.
func TestListingJobsReadsNoOtherLease(t *testing.T) {
	n := alone(t)
	for i := range 10 {
		n.hold(fmt.Sprint("plain", i))
	}
	n.grant(hourly("plain5/job", hoursAgo(0), 0))
	mustSucceed(t, n.own.RunCommand(n.ctx, bson.D{{Key: "profile", Value: 2}}).Err())
	_, err := n.ListJobs(n.ctx, &leasedv1.ListJobsRequest{})
	mustSucceed(t, err)
	mustSucceed(t, n.own.RunCommand(n.ctx, bson.D{{Key: "profile", Value: 0}}).Err())
	wantEqual(t, "queries that examined just the job", n.stored("system.profile", bson.M{
		"command.find": "leases", "command.readConcern.level": "snapshot", "keysExamined": 1, "docsExamined": 1,
	}), 1)
}
