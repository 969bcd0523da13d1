package statuspage

import (
	"context"
	"net/url"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	seatsPerPage = 50
	// seatsInList is how many of a name's holders the list of leases names.
	seatsInList = 3
	// numberedSeats is the most seats whose marks are large enough for their numbers.
	numberedSeats = 100
	// seatReaders is how many names' seats one page reads at once.
	seatReaders = 8
)

// seating finds the names that seats belong to. List gives each seat by itself, and an
// active seat's name may not be listed at all, so this asks Get, once for each name.
type seating struct {
	source Source
	// names has nil for one that the visitor may not read.
	names map[string]*leasedv1.LeaseState
}

func newSeating(source Source) seating {
	return seating{source: source, names: map[string]*leasedv1.LeaseState{}}
}

// load reads the names that the leases have seats under or may be seats of, up to limit new ones.
func (s seating) load(ctx context.Context, states []*leasedv1.LeaseState, limit int) error {
	var names []string
	for _, state := range states {
		name, seat := wire.SplitSeat(state.GetName())
		_, known := s.names[name]
		if (seat != 0 || state.GetSeats() > 0) && !known && len(names) < limit && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	answers := make([]*leasedv1.GetResponse, len(names))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(seatReaders)
	for index, name := range names {
		readers.Go(func() (err error) {
			answers[index], err = s.source.Get(ctx, &leasedv1.GetRequest{Name: name})
			if wire.ReasonOf(err) == wire.NotAllowed {
				return nil
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	for index, name := range names {
		s.names[name] = answers[index].GetState()
	}
	return nil
}

// owner is the loaded name that has the lease as one of its seats in force, or nil.
func (s seating) owner(lease string) *leasedv1.LeaseState {
	name, seat := wire.SplitSeat(lease)
	if seat == 0 || seat > int(s.names[name].GetSeats()) {
		return nil
	}
	return s.names[name]
}

// row is what a list shows for a lease: its name with all the seats, or else the lease itself.
func (s seating) row(state *leasedv1.LeaseState) *leasedv1.LeaseState {
	if owner := s.owner(state.GetName()); owner != nil {
		return owner
	}
	if withSeats := s.names[state.GetName()]; withSeats != nil {
		return withSeats
	}
	return state
}

// Number is the seat's number that ends the lease's name, or zero.
func (s summary) Number() int {
	_, seat := wire.SplitSeat(s.GetName())
	return seat
}

// Mark is a seat's state in one word.
func (s summary) Mark() string {
	if s.GetDisabled() && s.Status() == "free" {
		return "disabled"
	}
	return s.Status()
}

// activeSeats are those of a name that are held, delayed, disabled or have a ban.
func (s summary) activeSeats() []summary {
	var seats []summary
	for _, state := range s.GetSeatStates() {
		seats = append(seats, summary{state, s.Now})
	}
	return seats
}

// SeatCounts is the number of active seats with each mark.
func (s summary) SeatCounts() map[string]int {
	counts := map[string]int{}
	for _, seat := range s.activeSeats() {
		counts[seat.Mark()]++
	}
	return counts
}

// FirstSeats are the held seats that the list names: those that a search found, or else the first.
func (s summary) FirstSeats(search string) []summary {
	held := slices.DeleteFunc(s.activeSeats(), func(seat summary) bool { return seat.GetLease() == nil })
	wanted := simplify(search)
	var found []summary
	for _, seat := range held {
		if len(found) < seatsInList && mentions(seat.LeaseState, wanted) {
			found = append(found, seat)
		}
	}
	if len(found) == 0 {
		return held[:min(len(held), seatsInList)]
	}
	return found
}

// seatsView is the seats on their name's page.
type seatsView struct {
	// All has every seat, free ones too.
	All []summary
	// Dense says that there are too many to number.
	Dense bool
	// Rows is one page of the active seats, and Pages is empty if they fit on it.
	Rows  []summary
	Pages []seatsPage
	// Prefix selects the seats in the list of leases.
	Prefix string
}

// seatsPage is the link to a stretch of active seats, with their first and last numbers.
type seatsPage struct {
	First, Last int
	Link        string
	Current     bool
}

// seatsOf returns nil for a plain lease.
func seatsOf(name summary, query url.Values) *seatsView {
	if name.GetSeats() == 0 {
		return nil
	}
	shown := &seatsView{Dense: name.GetSeats() > numberedSeats, Prefix: name.GetName() + wire.SeatMark}
	for index := range int(name.GetSeats()) {
		shown.All = append(shown.All, summary{&leasedv1.LeaseState{Name: wire.SeatName(name.GetName(), index+1)}, name.Now})
	}
	active := name.activeSeats()
	for _, seat := range active {
		shown.All[seat.Number()-1] = seat
	}

	pages := slices.Collect(slices.Chunk(active, seatsPerPage))
	if len(pages) <= 1 {
		shown.Rows = active
		return shown
	}
	// Seats come and go while a page is open, so a page that is no more becomes the nearest.
	asked, _ := strconv.Atoi(query.Get("seats"))
	current := min(max(asked, 1), len(pages))
	shown.Rows = pages[current-1]
	for index, page := range pages {
		shown.Pages = append(shown.Pages, seatsPage{
			First: page[0].Number(), Last: page[len(page)-1].Number(),
			Link: linkWith(query, "seats", strconv.Itoa(index+1)), Current: index+1 == current,
		})
	}
	return shown
}
