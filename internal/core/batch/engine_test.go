package batch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/leasedhq/leased/internal/testing/property"
)

// script drives an engine whose requests are words: a lease's letter and a number.
type script struct {
	t      *testing.T
	engine *Engine[string]
	now    time.Time
}

func newScript(t *testing.T, capacity int) *script {
	config := Config{Places: 5, Capacity: capacity, Random: rand.New(rand.NewPCG(1, 1))}
	return &script{t: t, engine: New[string](config), now: time.Unix(1, 0)}
}

func (s *script) add(kind Kind, words string) {
	for _, word := range strings.Fields(words) {
		s.engine.Add(Request[string]{Value: word, Lease: word[:1], Kind: kind, Weight: 1})
	}
}

// next expects a group, as its lane and its requests.
func (s *script) next(want string) *Group[string] {
	s.t.Helper()
	g, got := s.engine.Next(s.now), "nothing"
	if g != nil {
		got = map[bool]string{false: "shared:", true: "isolated:"}[g.Isolated]
		if g.Long {
			got = "long:"
		}
		for _, request := range g.Requests {
			got += " " + request.Value
		}
	}
	if got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
	return g
}

func (s *script) succeed(g *Group[string]) { s.engine.Finish(s.now, g, Report{Limit: time.Second}) }

func (s *script) retry(g *Group[string], trouble Trouble, blamed ...string) {
	s.engine.Retry(g.Requests...)
	s.engine.Finish(s.now, g, Report{Trouble: trouble, Blamed: blamed, Limit: time.Second})
}

func (s *script) wait(duration time.Duration) { s.now = s.now.Add(duration) }

func TestWhatArrivesDuringACommitSharesTheNext(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1")
	first := s.next("shared: a1")
	s.add(Grouped, "a2 b1")
	s.next("nothing")
	s.succeed(first)
	s.next("shared: b1 a2")
}

func TestLeasesTakeTurns(t *testing.T) {
	s := newScript(t, 4)
	s.add(Grouped, "a1 a2 a3 a4 a5 a6 b1 c1 d1 e1")
	s.succeed(s.next("shared: a1 b1 c1 d1"))
	s.succeed(s.next("shared: e1 a2 a3 a4"))
}

func TestUrgentRequestsHaveRoomOfTheirOwn(t *testing.T) {
	s := newScript(t, 2)
	s.add(Grouped, "a1 b1 c1")
	for _, name := range []string{"x", "y", "z"} {
		s.engine.Add(Request[string]{Value: name + "1", Lease: name, Weight: 1, Urgent: true})
	}
	s.succeed(s.next("shared: x1 y1 a1 b1"))
	s.next("shared: z1 c1")
}

func TestALeaseInTroubleIsIsolatedUntilItHasBehavedForASecond(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1 b1")
	s.retry(s.next("shared: a1 b1"), Failed, "a")
	s.succeed(s.next("isolated: a1"))
	s.succeed(s.next("isolated: b1"))

	s.add(Grouped, "a2 b2")
	s.succeed(s.next("shared: b2"))
	s.succeed(s.next("isolated: a2"))

	s.wait(isolationTime)
	s.next("nothing")
	s.add(Grouped, "a3 b3")
	s.next("shared: a3 b3")
}

func TestALeaseThatCrawlsIsFoundWithoutAFailure(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1 b1")
	s.engine.Finish(s.now, s.next("shared: a1 b1"), Report{Trouble: Crawled})
	s.add(Grouped, "a2 b2")
	s.engine.Finish(s.now, s.next("isolated: a2"), Report{Trouble: Crawled})
	s.succeed(s.next("isolated: b2"))
	s.add(Grouped, "a3 b3")
	s.next("shared: b3")
	s.next("isolated: a3")
}

func TestALeasesGroupsShrinkUntilTheRequestAtFaultIsAlone(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1 a2 a3 a4")
	s.retry(s.next("shared: a1 a2 a3 a4"), Failed)
	s.succeed(s.next("isolated: a1"))
	s.retry(s.next("isolated: a2 a3"), Failed)
	s.succeed(s.next("isolated: a2"))
	s.retry(s.next("isolated: a3 a4"), Failed)
	s.next("isolated: a3")
	s.next("nothing")
}

func TestAConflictGetsTimeToPassBeforeTheGroupShrinks(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1 a2")
	s.retry(s.next("shared: a1 a2"), Conflicted)
	for range passingConflicts {
		s.next("nothing")
		s.now = s.engine.Deadline(s.now)
		s.retry(s.next("isolated: a1 a2"), Conflicted)
	}
	s.wait(maxPause)
	s.next("isolated: a1")
}

func TestOneLeaseTakesHalfOfTheIsolatedLaneAtMost(t *testing.T) {
	s := newScript(t, 8)
	s.add(Large, "a1 a2 a3")
	s.next("long: a1")
	s.next("isolated: a2")
	s.next("nothing")
	s.add(Slow, "b1 b2 c1")
	second := s.next("long: b1")
	s.next("nothing")
	s.add(Large, "d1 e1")
	s.next("isolated: d1")
	s.next("nothing")
	s.add(Grouped, "a4")
	s.next("shared: a4")
	s.succeed(second)
	s.next("long: c1")
}

func TestALaneDoesNotWaitLongForAMajority(t *testing.T) {
	s := newScript(t, 8)
	s.add(Grouped, "a1")
	s.next("shared: a1")
	s.add(Grouped, "a2 b1")
	if due := s.engine.Deadline(s.now).Sub(s.now); due != overdue {
		t.Fatalf("the deadline is in %v", due)
	}
	s.wait(overdue)
	s.next("shared: b1")
}

func TestGroupsShrinkWhileTheStoreStrugglesAndNotAfterAnElection(t *testing.T) {
	s := newScript(t, 4)
	struggled := Report{Took: time.Second, Limit: time.Second}
	s.add(Grouped, "a1 a2 a3 a4 a5 a6 a7 a8 a9")
	s.engine.Finish(s.now, s.next("shared: a1 a2 a3 a4"), struggled)
	beforeElection := s.next("shared: a5")
	s.wait(time.Second)
	s.engine.Reset(s.now)
	s.engine.Finish(s.now, beforeElection, struggled)
	s.next("shared: a6 a7 a8 a9")
}

// Requests that always fail must not keep the others from committing, and the engine
// must forget every lease in the end.
func TestEveryRequestEndsWhateverTheOthersDo(t *testing.T) {
	property.Check(t, func(r *rapid.T) {
		s := newScript(t, 32)
		bad, left := map[string]Trouble{}, map[string]bool{}
		for i := range rapid.IntRange(1, 200).Draw(r, "requests") {
			word := fmt.Sprint(string(rune('a'+rapid.IntRange(0, 20).Draw(r, "lease"))), i)
			s.add(rapid.SampledFrom([]Kind{Grouped, Grouped, Grouped, Large, Slow}).Draw(r, "kind"), word)
			bad[word] = rapid.SampledFrom([]Trouble{None, None, None, Conflicted, Failed}).Draw(r, "trouble")
			left[word] = true
		}
		var running []*Group[string]
		for step := 0; len(left) > 0; step++ {
			for g := s.engine.Next(s.now); g != nil; g = s.engine.Next(s.now) {
				if slices.ContainsFunc(running, func(other *Group[string]) bool { return other.Place == g.Place }) {
					r.Fatalf("two groups have place %d", g.Place)
				}
				running = append(running, g)
			}
			if step > 10000 || len(running) == 0 && s.engine.Deadline(s.now).IsZero() {
				r.Fatalf("stuck with %v", left)
			}
			s.wait(time.Millisecond)
			if len(running) == 0 {
				continue
			}
			index := rapid.IntRange(0, len(running)-1).Draw(r, "finished")
			g, trouble := running[index], None
			running = slices.Delete(running, index, index+1)
			for _, request := range g.Requests {
				trouble = max(trouble, bad[request.Value])
			}
			if trouble != None && len(g.Requests) > 1 {
				s.retry(g, trouble)
				continue
			}
			for _, request := range g.Requests {
				delete(left, request.Value)
			}
			s.engine.Finish(s.now, g, Report{Trouble: trouble, Limit: time.Second})
		}
		for range 2 {
			s.wait(isolationTime)
			s.next("nothing")
		}
		if len(s.engine.accounts) > 0 {
			r.Fatalf("%d accounts are left", len(s.engine.accounts))
		}
	})
}
