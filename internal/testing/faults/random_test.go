//go:build faults

package faults

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/history"
)

func TestRandomFaultsBreakNoGuarantee(t *testing.T) {
	lasts := cmp.Or(*duration, sized(30*time.Second, 30*time.Minute))
	operations, faults := record(startCluster(threeMembers(t))).randomly(lasts)

	// A run that did little proves little.
	if lasts >= 30*time.Minute && (operations < 100_000 || faults < 200) {
		t.Errorf("the run had %d answered operations and %d faults; it needs 100,000 and 200", operations, faults)
	}
}

// randomly runs the workers under faults, verifies the history and prints its figures.
func (r *run) randomly(lasts time.Duration) (operations, faults int) {
	t := r.t
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d -duration %v, on MongoDB %s", chosen, lasts, r.administer("buildInfo", 1).Lookup("version").StringValue())

	stopPausers := r.startRivalPausers()
	stopWorkers := r.background(func(ctx context.Context) { r.work(ctx, chosen) })
	ctx, cancel := context.WithTimeout(t.Context(), lasts)
	defer cancel()
	r.sabotage(ctx, chosen)
	stopWorkers()
	stopPausers()
	// Every instance must also work again once everything is mended.
	for i := range r.instances {
		tenure := r.expect(history.Done, on(i, r.acquire(fmt.Sprint("mended-", i), time.Minute, 0)))
		r.expect(history.Done, r.under(tenure, history.Write))
	}

	r.retryElsewhere("mended-gateways")

	start := time.Now()
	whole, verdicts := r.judgeEveryGuarantee()
	r.report(whole, verdicts)
	for _, verdict := range verdicts {
		t.Logf("%-18s %8d cases, %d violations", verdict.Checker, verdict.Cases, len(verdict.Violations))
	}
	t.Logf("collecting and checking took %v", time.Since(start).Round(time.Millisecond))
	return r.reportCalls(whole), r.reportFaults(whole)
}

func (r *run) reportCalls(whole *history.History) (answered int) {
	counts := map[string]int{}
	for _, call := range whole.Calls {
		counts[call.Label()+": "+string(call.Outcome)]++
		if call.Outcome != history.Unknown {
			answered++
		}
	}
	r.t.Logf("%d operations answered, and %d with an unknown outcome%s", answered, len(whole.Calls)-answered, tabulate(counts))
	return answered
}

func (r *run) reportFaults(whole *history.History) (faults int) {
	counts := map[string]int{}
	for _, disturbance := range whole.Disturbances {
		if disturbance.What != stallName {
			counts[disturbance.What]++
			faults++
		}
	}
	r.t.Logf("%d faults%s", faults, tabulate(counts))
	return faults
}

func tabulate(counts map[string]int) string {
	var table strings.Builder
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&table, "\n%8d %s", counts[key], key)
	}
	return table.String()
}
