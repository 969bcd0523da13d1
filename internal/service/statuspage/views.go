package statuspage

import (
	"context"
	"net/url"
	"strings"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

const (
	leasesPerPage  = 100
	tenuresPerPage = 50
	// maxListCalls bounds the work of filling one page from short answers.
	maxListCalls = 20
	// waitersInList is how much of a queue the list of leases names.
	waitersInList = 2
)

// summary is the present state of one lease.
type summary struct {
	*leasedv1.LeaseState
	// Status is held, delayed or free.
	Status string
	// Age and Left are the tenure's; with no tenure, Left is the delay's.
	Age, Left time.Duration
}

func summarize(state *leasedv1.LeaseState, now time.Time) summary {
	shown := summary{LeaseState: state, Status: "free", Left: state.GetTimeLeft().AsDuration()}
	if lease := state.GetLease(); lease != nil {
		shown.Status, shown.Age = "held", now.Sub(lease.GetAcquiredAt().AsTime())
	} else if shown.Left > 0 {
		shown.Status = "delayed"
	}
	return shown
}

// Overdue reports whether the holder has missed renewals for half of its TTL.
func (s summary) Overdue() bool { return s.Left < s.GetLease().GetTtl().AsDuration()/2 }

// FirstWaiters is the head of the queue.
func (s summary) FirstWaiters() []*leasedv1.Waiter {
	return s.GetWaiters()[:min(len(s.GetWaiters()), waitersInList)]
}

// LastEnd says why the tenure before ended.
func (s summary) LastEnd() string { return endName(s.GetPrevious().GetEndReason()) }

func endName(reason leasedv1.EndReason) string {
	return strings.ToLower(strings.TrimPrefix(reason.String(), "END_REASON_"))
}

type listView struct {
	Prefix string
	All    bool
	Leases []summary
	Paging paging
}

func (s site) list(ctx context.Context, query url.Values, now time.Time) (any, error) {
	view := listView{Prefix: query.Get("prefix"), All: query.Get("all") != ""}
	token := query.Get("page")
	for range maxListCalls {
		page, err := s.source.List(ctx, &leasedv1.ListRequest{
			Prefix: view.Prefix, ActiveOnly: !view.All, PageToken: token, PageSize: int32(leasesPerPage - len(view.Leases)),
		})
		if err != nil {
			return nil, err
		}
		for _, state := range page.GetStates() {
			view.Leases = append(view.Leases, summarize(state, now))
		}
		if token = page.GetNextPageToken(); token == "" || len(view.Leases) >= leasesPerPage {
			break
		}
	}
	view.Paging = pagingOf(query, token)
	return view, nil
}

// tenure is a past tenure or, with no end recorded, the current one.
type tenure struct {
	*leasedv1.PastTenure
	// End is released, expired, revoked or held.
	End         string
	From, Until time.Time
}

// Length is how long the tenure lasted, or has so far.
func (t tenure) Length() time.Duration { return t.Until.Sub(t.From) }

// Silence is how long before its end the tenure was last renewed.
func (t tenure) Silence() time.Duration { return t.Until.Sub(t.GetLease().GetRenewedAt().AsTime()) }

func tenureOf(past *leasedv1.PastTenure, end string, until time.Time) tenure {
	from := past.GetLease().GetAcquiredAt().AsTime()
	// The two times may come from different wall clocks.
	if until.Before(from) {
		until = from
	}
	return tenure{PastTenure: past, End: end, From: from, Until: until}
}

type leaseView struct {
	State summary
	// Tenures is newest first.
	Tenures  []tenure
	Timeline timeline
	Paging   paging
}

func (s site) lease(ctx context.Context, query url.Values, now time.Time) (any, error) {
	name, token := query.Get("name"), query.Get("page")
	present, err := s.source.Get(ctx, &leasedv1.GetRequest{Name: name})
	if err != nil {
		return nil, err
	}
	history, err := s.source.History(ctx, &leasedv1.HistoryRequest{Name: name, PageToken: token, PageSize: tenuresPerPage})
	if err != nil {
		return nil, err
	}
	view := leaseView{State: summarize(present.GetState(), now), Paging: pagingOf(query, history.GetNextPageToken())}
	past, current := history.GetTenures(), present.GetState().GetLease()
	// The current tenure may have ended between the two reads.
	if token == "" && current != nil && (len(past) == 0 || past[0].GetLease().GetGeneration() < current.GetGeneration()) {
		view.Tenures = append(view.Tenures, tenureOf(&leasedv1.PastTenure{Lease: current}, "held", now))
	}
	for _, ended := range past {
		view.Tenures = append(view.Tenures, tenureOf(ended, endName(ended.GetEndReason()), ended.GetEndedAt().AsTime()))
	}
	view.Timeline = drawTimeline(view.Tenures)
	return view, nil
}
