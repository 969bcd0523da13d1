package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Headroom is how much garbage may gather between collections. Go's default is as
// much as is live.
const (
	// A busy instance has only a few megabytes live, and at the default it spends a
	// quarter of its time collecting.
	minHeadroom = 32 << 20
	// With the memory budget in use, the default would double it.
	maxHeadroom = 64 << 20
	// minPercent keeps the collector's work in proportion on a heap that is larger still.
	minPercent = 25
)

// paceCollector sets the headroom after each collection, unless GOGC is set.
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
	headroom := min(max(scanned, minHeadroom), maxHeadroom)
	return int(max(100*headroom/max(scanned, smallestHeap), minPercent))
}
