package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minHeadroom is how much garbage may gather between collections. A busy instance
// has only a few megabytes live, and at Go's default of as much again it spends a
// quarter of its time collecting. A larger heap keeps the default.
const minHeadroom = 32 << 20

// paceCollector keeps that headroom after each collection, unless GOGC is set.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	// GOGC is a share of the heap, the stacks and the globals together.
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	var scanned uint64
	for _, sample := range samples {
		scanned += sample.Value.Uint64()
	}
	debug.SetGCPercent(collectorPercent(scanned))
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}

func collectorPercent(scanned uint64) int {
	const smallestHeap = 4 << 20 // Go scales its own minimum by GOGC too.
	return int(max(100*minHeadroom/max(scanned, smallestHeap), 100))
}
