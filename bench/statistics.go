package main

import (
	"math"
	"slices"
	"time"
)

const bytesPerMB = 1e6

// A figure sums up one contestant's rounds.
type figure struct {
	// Median, Min and Max are over the rounds, in the result's unit.
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	// P50 and P99 are over the calls of all rounds.
	P50 float64 `json:"p50_ms,omitzero"`
	P99 float64 `json:"p99_ms,omitzero"`
	// Cores is the mean number that each program kept busy.
	Cores map[string]float64 `json:"cpu_cores,omitzero"`
	// Memory is each server program's peak resident size.
	Memory map[string]float64 `json:"memory_mb,omitzero"`
}

// summarize scores each round by its median latency, or else by its throughput.
func summarize(samples []sample, byLatency bool) figure {
	var scores, latencies []float64
	var elapsed float64
	summary := figure{Cores: map[string]float64{}, Memory: map[string]float64{}}
	for _, sample := range samples {
		own := milliseconds(sample.latencies)
		latencies = append(latencies, own...)
		if byLatency {
			scores = append(scores, quantile(own, 0.5))
		} else {
			scores = append(scores, float64(sample.operations)/sample.elapsed.Seconds())
		}
		elapsed += sample.elapsed.Seconds()
		for program, used := range sample.usage {
			summary.Cores[program] += used.cpuSeconds
			// The callers' memory is mostly the benchmark's own records.
			if program != callersProgram {
				summary.Memory[program] = max(summary.Memory[program], float64(used.peakBytes)/bytesPerMB)
			}
		}
	}
	for program := range summary.Cores {
		summary.Cores[program] /= elapsed
	}
	summary.Median, summary.Min, summary.Max = quantile(scores, 0.5), slices.Min(scores), slices.Max(scores)
	summary.P50, summary.P99 = quantile(latencies, 0.5), quantile(latencies, 0.99)
	return summary
}

// scoring returns the figure with one value in place of its rounds' scores.
func (f figure) scoring(value float64) figure {
	f.Median, f.Min, f.Max = value, value, value
	return f
}

// quantile interpolates between the two nearest values. Of no values it is zero.
func quantile(values []float64, share float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	position := share * float64(len(sorted)-1)
	below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

func milliseconds(durations []time.Duration) []float64 {
	values := make([]float64, len(durations))
	for index, duration := range durations {
		values[index] = float64(duration) / float64(time.Millisecond)
	}
	return values
}
