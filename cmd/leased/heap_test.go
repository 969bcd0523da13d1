package main

import "testing"

func TestASmallHeapGetsExtraHeadroomAndALargeOneLess(t *testing.T) {
	for scanned, want := range map[uint64]int{0: 800, 8 << 20: 400, 32 << 20: 100, 64 << 20: 100, 128 << 20: 50, 1 << 30: 25} {
		if got := collectorPercent(scanned); got != want {
			t.Errorf("GOGC is %d for %d bytes, want %d", got, scanned, want)
		}
	}
}
