package history

import (
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

// newSeatSample is a faultless run on two seats. "c" and then "d" wait for those of "a" and "b".
func newSeatSample() *sample {
	s := &sample{labels: map[string]int{}}
	s.Tenures = map[string][]Tenure{}
	sit := func(request string, seat int, generation int64, sent, answered, released int) {
		lease := wire.SeatName(name, seat)
		s.add(request, sent, answered, Call{
			Kind: Acquire, Request: request, Seats: 2, Seat: seat, Generation: generation, TTL: time.Minute, Wait: time.Minute, Outcome: Done,
		})
		s.add("release "+request, released, released+10, Call{Kind: Release, Generation: generation, Outcome: Done})
		s.call("release " + request).Name = lease
		s.Tenures[lease] = append(s.Tenures[lease], Tenure{generation, request, Released})
	}
	sit("a", 1, 1, 0, 10, 1000)
	sit("b", 2, 1, 20, 30, 2000)
	sit("c", 1, 2, 40, 1020, 5000)
	s.add("get", 50, 60, Call{Kind: Get, Queue: []string{"c"}, Outcome: Done})
	sit("d", 2, 2, 70, 2020, 5000)
	return s
}

func TestTheCheckersOfSeats(t *testing.T) {
	for says, change := range map[string]func(*sample){
		"":                            func(*sample) {},
		"while settlement#seat-1 was": func(s *sample) { s.call("b").Seats = 3 },
		"asked for one of 1 seats":    func(s *sample) { s.call("d").Seats = 1 },
		"got both": func(s *sample) {
			s.add("replay", 80, 2020, *s.call("d"))
			s.call("replay").Request = "a"
			s.Tenures[wire.SeatName(name, 2)][1].Request = "a"
		},
		"a later request was served first": func(s *sample) {
			s.call("release b").Sent = 500 * ms
			s.call("d").Answered = 520 * ms
		},
		// The waiter goes on to win the other seat, so only the whole name shows the delay.
		"still had no grant": func(s *sample) {
			s.call("release b").Sent = 1500 * ms
			s.call("c").Seat = 2
			s.call("c").Answered = 1520 * ms
			s.call("d").Seat = 1
			s.call("d").Sent = 1900 * ms
			s.Tenures[wire.SeatName(name, 1)][1].Request = "d"
			s.Tenures[wire.SeatName(name, 2)][1].Request = "c"
		},
	} {
		s := newSeatSample()
		change(s)
		var found []string
		for _, verdict := range append(Judge(&s.History), JudgeSeats(&s.History)...) {
			found = append(found, verdict.Violations...)
		}
		if !strings.Contains(strings.Join(found, "\n"), says) || says == "" && len(found) > 0 {
			t.Errorf("want %q, but the checkers found %q", says, found)
		}
	}
}
