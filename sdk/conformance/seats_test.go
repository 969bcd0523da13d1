//go:build conformance

package conformance

import (
	"fmt"
	"testing"
)

func TestSeats(t *testing.T) {
	t.Parallel()
	s := startService(t)
	inEachLanguage(t, func(t *testing.T, language string) {
		r := startRelays(t, s, 1)
		w := startWorker(t, language, r.addresses...)
		atMostNHoldSeatsUnderTheirOwnNames(t, s, w, language)
		aDisagreementNamesTheNumberInForce(t, s, w, language+"/differ")
		oneSeatIsAPlainLease(t, w, language+"/one")
		seatsGoWithNoJobAndNoOtherLease(t, s, w, language+"/refused")

		cancelAfterTheGrant(t, r, w, "AcquireSeat", command{Op: "lead", Name: language + "/cancelled", Seats: 2})
		s.awaitReleased(t, seatName(language+"/cancelled", 1))
	})
}

func seatName(name string, seat int) string { return fmt.Sprintf("%s#seat-%d", name, seat) }

func atMostNHoldSeatsUnderTheirOwnNames(t *testing.T, s *service, w *worker, name string) {
	first := w.hold(command{Op: "acquire", Name: name, Seats: 2})
	firstSeat := first.expect("leading")
	second := w.hold(command{Op: "lead", Name: name, Seats: 2})
	secondSeat := second.expect("leading")
	equal(t, "the lower seat", min(firstSeat.Seat, secondSeat.Seat), 1)
	equal(t, "the higher seat", max(firstSeat.Seat, secondSeat.Seat), 2)
	for _, seat := range []arrival{firstSeat, secondSeat} {
		equal(t, "the handle's name", seat.Name, seatName(name, seat.Seat))
		s.expectHeld(t, seat.Name, seat.Generation)
	}

	w.hold(command{Op: "acquire", Name: name, Seats: 2, WaitMillis: new(int64)}).expectReason("error", "LEASE_HELD")
	third := w.hold(command{Op: "lead", Name: name, Seats: 2})
	s.awaitWaiters(t, name, 1)

	second.tell(s.increment(second)).expect("done")
	second.tell(command{Op: "set_value", Value: "busy"}).expect("done")
	equal(t, "the seat's value", s.state(t, secondSeat.Name).GetLease().GetValue(), "busy")
	second.finish()
	second.expect("done")
	equal(t, "the seat that was passed on", third.expect("leading").Name, secondSeat.Name)
	second.tell(s.increment(second)).expectReason("error", "LEASE_LOST")

	s.revoke(t, firstSeat.Name)
	first.tell(s.increment(first)).expectReason("error", "LEASE_LOST")
	first.expectReason("stopping", "LEASE_LOST")
	third.tell(s.increment(third)).expect("done")
	s.expectCount(t, name, 2)
}

func aDisagreementNamesTheNumberInForce(t *testing.T, s *service, w *worker, name string) {
	w.hold(command{Op: "acquire", Name: name, Seats: 3}).expect("leading")
	for _, sent := range []command{
		{Op: "acquire", Name: name, Seats: 2},
		{Op: "lead", Name: name, Seats: 4},
		{Op: "lead", Name: name},
	} {
		equal(t, "the number in force", w.hold(sent).expectReason("error", "SEATS_DIFFER").Seats, 3)
	}
	s.expectHeld(t, name, 0)
}

func oneSeatIsAPlainLease(t *testing.T, w *worker, name string) {
	equal(t, "the handle's name", w.hold(command{Op: "acquire", Name: name, Seats: 1}).expect("leading").Name, name)
	w.hold(command{Op: "acquire", Name: name, WaitMillis: new(int64)}).expectReason("error", "LEASE_HELD")
}

func seatsGoWithNoJobAndNoOtherLease(t *testing.T, s *service, w *worker, name string) {
	for _, sent := range []command{
		{Op: "acquire", Name: name, Seats: 2, JobKey: "today"},
		{Op: "lead", Name: name, Seats: 2, OncePer: "day"},
		{Op: "lead", Name: name, Seats: 2, Also: []string{name + "/other"}},
		{Op: "lead", Name: name, Seats: 1001},
	} {
		w.hold(sent).expectReason("error", "INVALID_FIELD")
	}
	s.expectNeverGranted(t, name)
	s.expectNeverGranted(t, seatName(name, 1))
}
