package store

import (
	"testing"
	"time"
)

func TestGroupsSettleAtASizeThatFits(t *testing.T) {
	size := GroupSize{Least: 16, Most: 512}
	for _, phase := range []struct {
		each time.Duration
		want int
	}{{time.Microsecond, 512}, {10 * time.Millisecond, 64}, {time.Second, 16}, {time.Microsecond, 512}} {
		for range 6 {
			size.Note(min(time.Duration(size.Get())*phase.each, time.Second), time.Second)
		}
		if size.Get() != phase.want {
			t.Fatalf("at %v each the size is %d, want %d", phase.each, size.Get(), phase.want)
		}
	}
}
