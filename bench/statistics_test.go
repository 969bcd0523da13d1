package main

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestQuantile(t *testing.T) {
	for _, test := range []struct {
		values      []float64
		share, want float64
	}{
		{nil, 0.5, 0},
		{[]float64{7}, 0.99, 7},
		{[]float64{900, 1, 2}, 0.5, 2},
		{[]float64{4, 1, 3, 2}, 0.5, 2.5},
		{[]float64{100, 0}, 0.99, 99},
		{[]float64{3, 1, 2}, 1, 3},
	} {
		original := slices.Clone(test.values)
		if got := quantile(test.values, test.share); math.Abs(got-test.want) > 1e-9 || !slices.Equal(test.values, original) {
			t.Errorf("quantile(%v, %v) = %v and left %v, want %v", original, test.share, got, test.values, test.want)
		}
	}
}

// rounds makes one-second rounds with these throughputs, whose calls all took latency.
func rounds(latency time.Duration, throughputs ...int) (samples []sample) {
	for _, operations := range throughputs {
		samples = append(samples, sample{elapsed: time.Second, operations: operations, latencies: []time.Duration{latency}})
	}
	return samples
}

func TestSummarize(t *testing.T) {
	const ms = time.Millisecond
	samples := []sample{
		{time.Second, 100, []time.Duration{ms, ms, ms}, map[string]usage{"leased": {0.5, 30e6}, callersProgram: {1, 900e6}}},
		{2 * time.Second, 100, []time.Duration{9 * ms, 9 * ms}, map[string]usage{"leased": {1, 50e6}}},
		{time.Second, 900, []time.Duration{3 * ms}, map[string]usage{"leased": {0.5, 40e6}}},
	}
	want := figure{
		Median: 100, Min: 50, Max: 900, P50: 2, P99: 9,
		Cores: map[string]float64{"leased": 0.5, callersProgram: 0.25}, Memory: map[string]float64{"leased": 50},
	}
	if got := summarize(samples, false); !reflect.DeepEqual(got, want) {
		t.Errorf("by throughput: got %+v, want %+v", got, want)
	}
	want.Median, want.Min, want.Max = 3, 1, 9
	if got := summarize(samples, true); !reflect.DeepEqual(got, want) {
		t.Errorf("by latency: got %+v, want %+v", got, want)
	}
}

func TestCompare(t *testing.T) {
	// leased has three times the throughput, and a quarter of the latency.
	leased, other := rounds(50*time.Millisecond, 300, 1, 9000), rounds(200*time.Millisecond, 100, 90, 110)
	for _, test := range []struct {
		target target
		ratio  float64
		holds  bool
	}{
		{target{}, 3, true},
		{target{Floor: 3, Goal: 8}, 3, true},
		{target{Floor: 3.1}, 3, false},
		{target{LowerIsBetter: true}, 0.25, true},
		{target{LowerIsBetter: true, Floor: 0.25}, 0.25, true},
		{target{LowerIsBetter: true, Floor: 0.2}, 0.25, false},
		{target{LowerIsBetter: true, Floor: 1, P99Limit: 51}, 0.25, true},
		{target{LowerIsBetter: true, Floor: 1, P99Limit: 50}, 0.25, false},
	} {
		got := compare(test.target, "", leased, other)
		if got.Ratio != test.ratio || got.Holds != test.holds || (checkFloors([]result{got}) == nil) != test.holds {
			t.Errorf("%+v: got the ratio %v, holds %v", test.target, got.Ratio, got.Holds)
		}
	}
	if judgeKept(figure{}, 9_999, 10_000, sample{}).Holds || !judgeKept(figure{}, 10_000, 10_000, sample{}).Holds {
		t.Error("the check must hold exactly when no lease is lost")
	}
}
