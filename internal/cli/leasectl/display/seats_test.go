package display_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl/display"
)

func heldSeat(name string) *leasedv1.LeaseState {
	return &leasedv1.LeaseState{
		Name: name, TimeLeft: durationpb.New(27 * time.Second),
		Lease: &leasedv1.Lease{Holder: "host-a", Generation: 7, AcquiredAt: ago(time.Minute)},
	}
}

func TestStateShowsEachSeatThatIsNotFree(t *testing.T) {
	var out strings.Builder
	err := display.Printer{Out: &out, Now: noon}.State(&leasedv1.GetResponse{State: &leasedv1.LeaseState{
		Name: "export", Seats: 4, SeatStates: []*leasedv1.LeaseState{
			heldSeat("export#seat-1"),
			{Name: "export#seat-2", TimeLeft: durationpb.New(3 * time.Second), Delay: leasedv1.Delay_DELAY_LOCK_DELAY},
			{Name: "export#seat-4", Disabled: true, DisabledReason: "bad disk"},
		},
	}})
	const want = `Name:    export
State:   1/4 held
Seat 1:  host-a, generation 7, for 1m0s, 27s left
Seat 2:  3s left, waiting for the lock delay
Seat 4:  disabled: bad disk
Queue:   empty
`
	if err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}

func TestListHasSeatsBelowTheirNameInTheOrderOfTheirNumbers(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var out strings.Builder
		err := display.Printer{Out: &out, Now: noon, JSON: asJSON}.List(&leasedv1.ListResponse{States: []*leasedv1.LeaseState{
			{Name: "export", Seats: 10}, {Name: "export!"}, heldSeat("export#seat-10"), heldSeat("export#seat-2"), {Name: "export#seat-3"},
		}})
		rest := out.String()
		for _, name := range []string{"export", "export#seat-2", "export#seat-3", "export#seat-10", "export!"} {
			var found bool
			_, rest, found = strings.Cut(rest, name)
			if !found {
				t.Fatalf("%s is out of place (%v) in\n%s", name, err, &out)
			}
		}
		if !asJSON && !strings.Contains(out.String(), "2/10 held") {
			t.Errorf("the held seats are not counted in\n%s", &out)
		}
	}
}
