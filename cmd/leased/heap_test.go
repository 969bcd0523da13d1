package main

import "testing"

func TestOnlyASmallHeapGetsExtraHeadroom(t *testing.T) {
	for scanned, want := range map[uint64]int{0: 800, 8 << 20: 400, 32 << 20: 100, 1 << 30: 100} {
		if got := collectorPercent(scanned); got != want {
			t.Errorf("GOGC is %d for %d bytes, want %d", got, scanned, want)
		}
	}
}
