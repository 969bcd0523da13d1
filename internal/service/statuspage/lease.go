package statuspage

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const tenuresPerPage = 50

type leaseView struct {
	State summary
	// Seats is set for a name with seats, and Owner for one of its seats.
	Seats *seatsView
	Owner *summary
	Slots []slot
	// History is newest first.
	History  []record
	Timeline timeline
	Paging   paging
}

// record is one row of a lease's history. Just one field is set.
type record struct {
	Tenure *tenure
	Action *action
	Missed *slot
}

type action struct{ *leasedv1.Action }

// What is disable, enable, ban, handover, forget job or retire job.
func (a action) What() string { return word(a.GetKind(), "ACTION_KIND_") }

func (s site) lease(ctx context.Context, query url.Values, now time.Time) (view, error) {
	name, token := query.Get("name"), query.Get("page")
	present, err := s.source.Get(ctx, &leasedv1.GetRequest{Name: name})
	if err != nil {
		return view{}, err
	}
	history, err := s.source.History(ctx, &leasedv1.HistoryRequest{Name: name, PageToken: token, PageSize: tenuresPerPage})
	if err != nil {
		return view{}, err
	}
	owner, err := s.ownerOf(ctx, present.GetState(), now)
	if err != nil {
		return view{}, err
	}
	blank := owner == nil && proto.Equal(present.GetState(), &leasedv1.LeaseState{Name: name})
	if blank && token == "" && len(history.GetTenures())+len(history.GetActions()) == 0 {
		return view{http.StatusNotFound, "unknown.html", selection{Search: name}}, nil
	}

	content := leaseView{State: summary{present.GetState(), now}, Owner: owner, Paging: pagingOf(query, history.GetNextPageToken())}
	content.Seats = seatsOf(content.State, query)
	tenures := pastTenures(history)
	if token == "" {
		tenures = content.State.withCurrent(tenures)
		content.Slots = content.State.recentSlots(tenures)
	}
	content.History = interleave(tenures, history.GetActions())
	content.Timeline = drawTimeline(tenures)
	return view{http.StatusOK, "lease.html", content}, nil
}

// ownerOf is the name that has the lease as a seat, or nil.
func (s site) ownerOf(ctx context.Context, state *leasedv1.LeaseState, now time.Time) (*summary, error) {
	if state.GetSeats() > 0 {
		return nil, nil
	}
	seats := newSeating(s.source)
	err := seats.load(ctx, []*leasedv1.LeaseState{state}, 1)
	owner := seats.owner(state.GetName())
	if owner == nil {
		return nil, err
	}
	return &summary{owner, now}, nil
}

func pastTenures(history *leasedv1.HistoryResponse) []tenure {
	var tenures []tenure
	for _, past := range history.GetTenures() {
		tenures = append(tenures, pastTenure(past))
	}
	return tenures
}

// withCurrent puts the current tenure before the newest past ones, unless it ended between the two reads.
func (s summary) withCurrent(past []tenure) []tenure {
	current := s.GetLease()
	if current == nil || len(past) > 0 && past[0].GetLease().GetGeneration() >= current.GetGeneration() {
		return past
	}
	return slices.Insert(past, 0, tenureOf(&leasedv1.PastTenure{Lease: current}, "held", s.Now))
}

// interleave makes one history, newest first. Slots that nobody ran go below the first try of the slot that followed them.
func interleave(tenures []tenure, actions []*leasedv1.Action) []record {
	missedBefore := map[int64]*slot{}
	slots := slotsOf(tenures)
	for index, one := range slots {
		if one.Status == "missed" {
			tries := slots[index+1].Tries
			missedBefore[tries[len(tries)-1].GetLease().GetGeneration()] = &one
		}
	}
	var records []record
	for _, one := range tenures {
		generation := one.GetLease().GetGeneration()
		for len(actions) > 0 && actions[0].GetGeneration() >= generation {
			records = append(records, record{Action: &action{actions[0]}})
			actions = actions[1:]
		}
		records = append(records, record{Tenure: &one})
		if missed := missedBefore[generation]; missed != nil {
			records = append(records, record{Missed: missed})
		}
	}
	for _, earlier := range actions {
		records = append(records, record{Action: &action{earlier}})
	}
	return records
}
