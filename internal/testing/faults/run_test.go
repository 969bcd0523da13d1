//go:build faults

package faults

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/history"
)

const (
	// slack is what the checkers add to the bounds of G7 and G10, for delays too
	// short for the probe to notice.
	slack = time.Second
	// probeInterval is the probe's pace, and a round that takes stall is a disturbance.
	probeInterval = 100 * time.Millisecond
	stall         = 200 * time.Millisecond
	stallName     = "stall"
	// An instance notices the end of an outage within a heartbeat, and a stall shorter than leastOutage is none.
	heartbeat   = time.Second
	leastOutage = 2 * time.Second
)

// run records what callers of a cluster send and see, and judges it at the end.
type run struct {
	*cluster
	start    time.Time
	requests atomic.Int64
	watchers []*watcher

	mutex   sync.Mutex
	history history.History
	stalled time.Duration
}

// record starts a run, with a watcher on each instance.
func record(c *cluster) *run {
	r := &run{cluster: c, start: time.Now(), history: history.History{Slack: slack}}
	c.background(r.probe)
	for i := range c.instances {
		r.watchers = append(r.watchers, r.watch(i))
	}
	for _, w := range r.watchers {
		c.await("a watcher's snapshot", func() bool { return len(w.seen()) > 0 })
	}
	return r
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) record(change func(*history.History)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	change(&r.history)
}

// disturb marks the span in which a fault is at work, and the time after it in
// which the instances may still be finding their way back.
func (r *run) disturb(what string, instance int, fault func()) {
	r.disturbAs(history.Disturbance{What: what, Instance: instance}, fault)
}

func (r *run) disturbAs(disturbance history.Disturbance, fault func()) {
	disturbance.From = r.now()
	fault()
	const aftermath = 3 * time.Second
	disturbance.To = r.now() + aftermath
	disturbance.Recovered = r.now() + heartbeat
	r.record(func(h *history.History) { h.Disturbances = append(h.Disturbances, disturbance) })
}

// probe writes straight to MongoDB at a steady pace. A slow round means that MongoDB
// or the machine stalled, which the service is not to blame for.
func (r *run) probe(ctx context.Context) {
	for from := r.now(); pause(ctx, probeInterval); from = r.now() {
		for ctx.Err() == nil && r.writeDirectly(ctx) != nil {
			pause(ctx, probeInterval)
		}
		if took := r.now() - from; took > stall {
			r.record(func(h *history.History) {
				r.stalled += took
				disturbance := history.Disturbance{What: stallName, Instance: history.Everything, From: from, To: r.now()}
				if took >= leastOutage {
					disturbance.Recovered = r.now() + heartbeat
				}
				h.Disturbances = append(h.Disturbances, disturbance)
			})
		}
	}
}

func (c *cluster) writeDirectly(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := c.data.Collection("probe").UpdateByID(ctx, 1, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
	return err
}

// stopwatch returns a check that no more than a bound has passed since now, stalls aside.
func (r *run) stopwatch() func(what string, bound time.Duration) {
	read := func() (now, stalled time.Duration) {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		return r.now(), r.stalled
	}
	start, stalledBefore := read()
	return func(what string, bound time.Duration) {
		r.t.Helper()
		end, _ := read()
		// The probe reports a stall only when it is over.
		pause(r.t.Context(), stall)
		_, stalled := read()
		stalled -= stalledBefore
		r.t.Logf("%s took %v, with %v of stalls; the bound is %v", what, end-start, stalled, bound)
		if end-start-stalled > bound {
			r.t.Errorf("%s took too long", what)
		}
	}
}

// finish ends what is still held, and adds what was stored to the history.
func (r *run) finish() *history.History {
	r.t.Helper()
	r.await("every lease to be free", r.releaseAll)

	// Watchers get changes in commit order, so one that has seen this lease has seen all.
	last := r.expect(history.Done, r.acquire("the-end-"+r.requestID(), time.Minute, 0))
	r.expect(history.Done, r.under(last, history.Release))
	for _, w := range r.watchers {
		r.await("a watcher to catch up", func() bool {
			return slices.ContainsFunc(w.seen(), func(event history.Event) bool {
				return event.Name == last.Name && (event.Type == history.Ended || event.Type == history.SeenFree)
			})
		})
	}

	var whole history.History
	r.record(func(h *history.History) { whole = *h })
	for _, w := range r.watchers {
		whole.Watchers = append(whole.Watchers, w.seen())
	}
	whole.Ledgers, whole.Tenures = r.ledgers(), map[string][]history.Tenure{}
	names := whole.Names()
	each(r.t, len(names), func(i int) error {
		tenures := r.tenures(names[i])
		r.record(func(*history.History) { whole.Tenures[names[i]] = tenures })
		return nil
	})
	return &whole
}

func (r *run) releaseAll() bool {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	page, err := r.instances[0].leases.List(ctx, &leasedv1.ListRequest{ActiveOnly: true, PageSize: 1000})
	for _, state := range page.GetStates() {
		if state.GetLease() != nil {
			r.insist(history.Call{Kind: history.Release, Name: state.GetName(), Generation: state.GetLease().GetGeneration()})
		}
	}
	return err == nil && len(page.GetStates()) == 0 && page.GetNextPageToken() == ""
}

func (r *run) tenures(name string) []history.Tenure {
	var tenures []history.Tenure
	request := &leasedv1.HistoryRequest{Name: name, PageSize: 1000}
	r.await("the history of "+name, func() bool {
		page, err := r.instances[0].leases.History(r.t.Context(), request)
		if err != nil {
			return false
		}
		for _, past := range page.GetTenures() {
			tenures = append(tenures, history.Tenure{
				Generation: past.GetLease().GetGeneration(), Request: past.GetLease().GetHolder(),
				Reason: history.EndReason(past.GetEndReason().String()),
			})
		}
		request.PageToken = page.GetNextPageToken()
		return request.GetPageToken() == ""
	})
	return tenures
}

func (r *run) ledgers() map[string]history.Ledger {
	var lists []struct {
		Name  string `bson:"_id"`
		Order []string
	}
	var rows []struct{ Name, Request string }
	r.readAll(r.data.Collection("ledgers"), &lists)
	r.readAll(r.data.Collection("rows"), &rows)
	ledgers := map[string]history.Ledger{}
	for _, list := range lists {
		ledgers[list.Name] = history.Ledger{Order: list.Order}
	}
	for _, row := range rows {
		ledger := ledgers[row.Name]
		ledger.Rows = append(ledger.Rows, row.Request)
		ledgers[row.Name] = ledger
	}
	return ledgers
}
