package lease

import (
	"testing"
	"time"
)

func nonce(text string) func(*Acquire) { return func(a *Acquire) { a.Key = RequestKey(a.Key, text) } }

func TestNonceScripts(t *testing.T) {
	x, y, z := nonce("x"), nonce("y"), nonce("z")
	for name, steps := range map[string][]step{
		"each new process takes over, and no replay takes back": {
			{try("a", x, delayed), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("a", y, delayed), "a2; held b"},
			{try("a", x, delayed), "lost revoked; held b"},
			{try("a", y, delayed), "a2; held b"},
			{try("a", z, delayed), "a3; held b"},
			{try("a", y, delayed), "lost revoked; held b"},
		},
		"a copy without a nonce has the first answer": {
			{try("a"), "a1; held"},
			{try("a", x), "a2; held"},
			{try("a"), "lost revoked; held"},
			{Release{Generation: 2}, "ok; free"},
			{try("b", x), "b3; held"},
			{try("b"), "b3; held"},
		},
		"an ended tenure stays ended, and its successor is spared": {
			{try("a", x), "a1; held"},
			{try("a", y), "a2; held"},
			{lapseNow{}, "ok; free"},
			{try("a", z), "lost expired; free"},
			{try("b"), "b3; held"},
			{try("a", nonce("w"), wait), "lost revoked; held"},
			{Check{Generation: 3}, "b3; held"},
		},
		"a different request takes nothing over": {
			{try("a", x), "a1; held"},
			{try("b", id("a"), y), "id_reused; held"},
			{try("c", x, wait), "queued; held c"},
			{try("d", id("c"), y, wait), "id_reused; held c"},
			{try("c", x, wait), "queued; held c"},
		},
		"a refusal is final for every process": {
			{try("a"), "a1; held"},
			{try("b", x), "held; held"},
			{Release{Generation: 1}, "ok; free"},
			{try("b", y), "held; free"},
		},
		"a place passes to the latest process": {
			{try("a"), "a1; held"},
			{try("b", wait), "queued; held b"},
			{try("c", wait), "queued; held b c"},
			{try("b", x, wait), "queued; held b c"},
			{try("b", y, wait), "queued; held b c"},
			{try("b", x, wait), "displaced; held b c"},
			{Release{Generation: 1}, "ok; free b c"},
			{try("b", x), "displaced; free b c"},
			{try("b", y, wait), "b2; held c"},
		},
		"a disabled lease keeps its tenure": {
			{try("a", x), "a1; held"},
			{Disable{}, "ok; held"},
			{try("a", y, wait), "disabled; held"},
			{Enable{}, "ok; held"},
			{try("a", y, wait), "disabled; held"},
			{try("a", z), "a2; held"},
		},
		"a restart does not undo a revoke": {
			{try("a", x), "a1; held"},
			{Revoke{Ban: time.Hour}, "a1; stopping"},
			{try("a", y), "banned; stopping"},
			{Enable{}, "ok; stopping"},
			{try("a", z), "lost revoked; stopping"},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, newWorld(), steps...) })
	}
}
