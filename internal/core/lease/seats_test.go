package lease

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/leasedhq/leased/internal/testing/property"
)

// hall stores the name "job" and its seats, as world does one lease.
type hall struct {
	worlds map[string]*world
	// guess stands for the mirror. Without one, it is right.
	guess func(seat int32) bool

	// These belong to the running commit.
	settings map[string]Setting
	reads    int
}

func newHall() *hall { return &hall{worlds: map[string]*world{}} }

// leaseAt is a seat's name, or for zero the name itself.
func leaseAt(seat int32) string {
	if seat == 0 {
		return "job"
	}
	return SeatName("job", seat)
}

func (h *hall) world(name string) *world {
	if h.worlds[name] == nil {
		h.worlds[name] = newWorld()
		h.worlds[name].state.Name = name
	}
	return h.worlds[name]
}

func (h *hall) state(seat int32) *State { return &h.world(leaseAt(seat)).state }

func (h *hall) Begin(name string) *Change {
	setting, read := h.settings[name]
	if !read {
		return nil
	}
	return Begin(h.world(name).state, setting)
}

func (h *hall) SeatTaken(_ string, seat int32) bool {
	if h.guess != nil {
		return h.guess(seat)
	}
	return !h.state(seat).Grantable()
}

func (h *hall) read(name string) {
	h.settings[name] = Setting{Now: h.world(name).now, Facts: Facts{}.Sought(Needs{}), ReadReceipts: true, Others: h}
}

func (h *hall) commit(seat int32, commands ...Command) (*Change, []Outcome) {
	h.settings = map[string]Setting{}
	h.read(leaseAt(seat))
	for h.reads = 0; ; h.reads++ {
		change := h.Begin(leaseAt(seat))
		var outcomes []Outcome
		for _, command := range commands {
			outcomes = append(outcomes, change.Apply(command))
		}
		all := append([]*Change{change}, change.Linked...)
		for _, part := range all {
			stored := h.world(part.State.Name)
			if !change.Void() {
				stored.save(part)
			}
			stored.read(part.Needs, part.Facts)
			for _, name := range part.Unread {
				h.read(name)
			}
		}
		if !change.Void() {
			return change, outcomes
		}
	}
}

func of(seats int32) func(*Acquire) { return func(a *Acquire) { a.Seats = seats } }

// seatStep goes to a seat, or for zero to the name. It wants the answer, the name's queue, and the seat answered with.
type seatStep struct {
	seat    int32
	command Command
	want    string
}

func TestSeatScripts(t *testing.T) {
	two, three := of(2), of(3)
	full := []seatStep{{0, try("a", two), "a1; free #1"}, {0, try("b", two, delayed), "b1; free #2"}}
	for name, steps := range map[string][]seatStep{
		"waiters take whichever seat falls free, in order": {
			{0, try("c", two), "held; free"},
			{0, try("d", two, wait), "queued; free d"},
			{0, try("e", two, wait), "queued; free d e"},
			{2, Release{Generation: 1}, "ok; free d e"},
			{0, try("f", two), "held; free d e"},
			{0, try("e", two, wait), "queued; free d e"},
			{0, try("d", two, wait), "d2; free e #2"},
		},
		"a seat's lock delay holds": {
			{2, lapseNow{}, "ok; free"},
			{0, try("c", two, wait), "queued; free c"},
			{2, lapseNow{}, "ok; free c"},
			{0, try("c", two, wait), "c2; free #2"},
		},
		"a replay gets its seat, or its end": {
			{0, try("b", two, delayed), "b1; free #2"},
			{1, Release{Generation: 1}, "ok; free"},
			{0, try("c", two), "c2; free #1"},
			{0, try("a", two), "lost released; free"},
		},
		"the number changes only while idle": {
			{0, try("c", three, wait), "seats_differ; free"},
			{1, Release{Generation: 1}, "ok; free"},
			{2, Revoke{}, "b1; free #2"},
			{0, try("d", wait), "seats_differ; free"},
			{2, Revoke{Force: true}, "b1; free #2"},
			{2, lapseNow{}, "ok; free"},
			{0, try("e"), "e1; held"},
			{0, try("f", two), "seats_differ; held"},
			{0, Release{Generation: 1}, "ok; free"},
			{0, try("g", three), "g2; free #1"},
		},
		"a waiter alone keeps the number": {
			{0, Disable{}, "ok; free"},
			{1, Release{Generation: 1}, "ok; free"},
			{2, Release{Generation: 1}, "ok; free"},
			{0, try("c", three, wait), "queued; free c"},
			{0, Enable{}, "ok; free c"},
			{0, try("d", two, wait), "seats_differ; free c"},
			{0, try("c", three, wait), "c2; free #1"},
		},
		"a seat is not granted by its own name": {
			{1, Release{Generation: 1}, "ok; free"},
			{1, try("c", wait), "is_seat; free"},
			{3, try("d"), "is_seat; free"},
		},
		"a disabled seat is passed by": {
			{1, Disable{}, "ok; free"},
			{1, Release{Generation: 1}, "ok; free"},
			{0, try("c", two), "held; free"},
			{2, Release{Generation: 1}, "ok; free"},
			{2, Disable{}, "ok; free"},
			{0, try("d", two), "disabled; free"},
			{2, Enable{}, "ok; free"},
			{0, try("e", two), "e2; free #2"},
		},
		"a ban holds for the name, and a revoke needs a seat": {
			{0, Revoke{}, "has_seats; free"},
			{0, try("a", two, id("second"), wait), "queued; free a"},
			{1, Revoke{Ban: time.Hour, Force: true}, "a1; free #1"},
			{0, try("a", two, id("second"), wait), "banned; free"},
			{0, Enable{}, "ok; free"},
			{0, try("a", two, id("third")), "a2; free #1"},
		},
		"a handover of a seat goes through the name's queue": {
			{0, try("c", two, wait), "queued; free c"},
			{0, try("d", two, wait), "queued; free c d"},
			{0, handTo("d"), "has_seats; free c d"},
			{1, handTo("e"), "no_such_waiter; free c d"},
			{1, handTo("d"), "ok; free d c"},
			{1, enforceNow{"two"}, "ok; free d c"},
			{1, enforceNow{"one"}, "a1; free d c #1"},
			{1, Release{Generation: 1}, "ok; free d c"},
			{0, try("d", two, wait), "d2; free c #1"},
		},
		"a holder is spared once the chosen waiter has another seat": {
			{0, try("c", two, wait), "queued; free c"},
			{1, handTo("c"), "ok; free c"},
			{2, Release{Generation: 1}, "ok; free c"},
			{0, try("c", two, wait), "c2; free #2"},
			{1, enforceNow{"one"}, "ok; free"},
			{1, Renew{Generation: 1}, "a1; free #1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHall()
			for i, step := range slices.Concat(full, steps) {
				_, outcomes := h.commit(step.seat, step.command)
				got := describe(outcomes[0], *h.state(0))
				if seat := outcomes[0].Tenure.Seat; seat != 0 {
					got += fmt.Sprint(" #", seat)
				}
				if got != step.want {
					t.Fatalf("step %d, %T: got %q, want %q", i-len(full), step.command, got, step.want)
				}
			}
		})
	}
}

func TestARenewalDoesNotTellOfAFutileHandover(t *testing.T) {
	h := newHall()
	h.commit(0, try("a", of(2)), try("b", of(2)), try("c", of(2), wait))
	h.commit(1, handTo("c"))
	if _, outcomes := h.commit(1, Renew{Generation: 1}); outcomes[0].Tenure.StopRequest == nil {
		t.Fatal("the holder was not asked to stop")
	}
	h.commit(0, try("c", of(2)))
	if _, outcomes := h.commit(1, Renew{Generation: 1}); outcomes[0].Tenure.StopRequest != nil {
		t.Error("the holder is asked to stop for a waiter that has left")
	}
}

func TestGrantsReadFewOfManySeats(t *testing.T) {
	h := newHall()
	var crowd []Command
	for i := range 100 {
		crowd = append(crowd, try(fmt.Sprint("host", i), of(MaxSeats), wait))
	}
	if change, _ := h.commit(0, crowd...); len(change.Linked) > 200 || h.reads > 10 || len(change.State.Queue) > 0 {
		t.Errorf("100 grants read %d seats in %d rounds, and left %d waiting", len(change.Linked), h.reads, len(change.State.Queue))
	}
	for _, request := range []Acquire{try("next", of(MaxSeats)), try("other", of(2))} {
		if change, _ := h.commit(0, request); len(change.Linked) != 1 {
			t.Errorf("%s read %d seats", request.Holder, len(change.Linked))
		}
	}
}

// The mirror's guesses are random here, since no answer may rest on them.
func TestAnyCommandsKeepSeatsWithinTheirNumber(t *testing.T) {
	const most = 3
	property.Check(t, func(t *rapid.T) {
		h := newHall()
		granted := map[string]string{}
		for round := range 80 {
			guesses := rapid.IntRange(0, 15).Draw(t, "guesses")
			h.guess = func(seat int32) bool { return guesses>>seat&1 == 1 }
			seat := rapid.Int32Range(0, most).Draw(t, "seat")
			holder := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(t, "holder")
			request := try(holder, id(fmt.Sprint(holder, round/8)), of(rapid.SampledFrom([]int32{2, 2, 2, 2, most, 0}).Draw(t, "seats")))
			request.Wait = rapid.Bool().Draw(t, "wait")
			request.Digest = fmt.Append(request.Digest, request.Seats)
			command := rapid.SampledFrom([]Command{
				request, request, request, request, request, Release{Generation: h.state(seat).Generation}, Release{Generation: h.state(seat).Generation},
				lapseNow{}, Revoke{}, Disable{}, Enable{}, Enable{}, Vacate{[]string{"one"}}, handTo(holder), enforceNow{"one"},
			}).Draw(t, "command")
			if _, asks := command.(Acquire); !asks {
				h.commit(seat, command)
				continue
			}

			before := *h.state(0)
			first := slices.IndexFunc(before.Queue, func(w Waiter) bool { return w.Present() || w.Key == request.Key })
			behind := first >= 0 && before.Queue[first].Key != request.Key
			hadRoom := false
			for seat := int32(1); seat <= request.Seats; seat++ {
				hadRoom = hadRoom || h.state(seat).Grantable()
			}
			replay := h.world("job").receipts[request.Key] != nil
			change, outcomes := h.commit(0, request)
			tenure, refusal := outcomes[0].Tenure, outcomes[0].Refusal
			switch {
			case tenure.Generation != 0:
				got := fmt.Sprint(tenure.Seat, "/", tenure.Generation)
				if replay && granted[request.Key] != got {
					t.Fatalf("%s got %s and then %s", request.Key, granted[request.Key], got)
				}
				granted[request.Key] = got
				if !replay && (!change.Revised || before.Disabled || behind) {
					t.Fatalf("%s was granted out of turn from %+v", request.Key, before)
				}
			case !replay && refusal != nil && refusal.Cause == CauseHeld && hadRoom && !behind:
				t.Fatalf("%s was refused although a seat was free", request.Key)
			}
			for seat := range int32(most + 1) {
				inForce := h.state(0).Seats
				if h.state(seat).Phase != Free && (seat > inForce || (seat == 0) != (inForce == 0)) {
					t.Fatalf("%s is %s while the name has %d seats", leaseAt(seat), h.state(seat).Phase, inForce)
				}
			}
		}
	})
}
