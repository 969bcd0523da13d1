package coordinator

import (
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/store"
)

func TestOnlyAQuickRunOfOwnLoneCommitsIsPaced(t *testing.T) {
	var reads pacer
	var now, others time.Time
	for _, step := range []struct {
		what    string
		after   time.Duration
		commits []store.Time
		foreign bool
		want    time.Duration
	}{
		{"the first batch", time.Hour, []store.Time{1}, false, 0},
		{"lone commits soon after", 5 * time.Millisecond, []store.Time{2, 3}, false, 15 * time.Millisecond},
		{"a group", time.Millisecond, []store.Time{4, 4, 5}, false, 0},
		{"a lone commit again", time.Millisecond, []store.Time{6}, false, 19 * time.Millisecond},
		{"a commit after a lull", readInterval, []store.Time{7}, false, 0},
		{"another instance's commit", time.Millisecond, []store.Time{8}, true, 0},
		{"an own commit after that", time.Millisecond, []store.Time{9}, false, 0},
	} {
		if now = now.Add(step.after); step.foreign {
			others = now
		}
		for _, commit := range step.commits {
			reads.note(commit)
		}
		pause := reads.pause(now, now.Sub(others) > time.Second)
		if now = now.Add(pause); pause != step.want {
			t.Errorf("%s: paused for %v, want %v", step.what, pause, step.want)
		}
	}
}
