package statuspage

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	leasesPerPage = 100
	// searchBatch is how many leases one call reads when many make no row, as in a search, which no index serves.
	searchBatch = 500
	// maxListCalls bounds the work of filling one page, so a search covers 10,000 leases at a time.
	maxListCalls = 20
)

// selection is what a visitor asked a list for.
type selection struct {
	// Prefix is matched exactly, by the service.
	Prefix string
	// Search is matched loosely, here.
	Search string
}

func selectionOf(query url.Values) selection {
	return selection{Prefix: query.Get("prefix"), Search: strings.TrimSpace(query.Get("search"))}
}

// simplify drops the differences that a person does not mean: case, spacing and Unicode's variants of a letter.
func simplify(text string) string {
	return strings.Join(strings.Fields(cases.Fold().String(norm.NFKC.String(text))), " ")
}

// mentions reports whether a lease's name, job key or any of its holders contains a simplified text.
func mentions(state *leasedv1.LeaseState, wanted string) bool {
	texts := []string{state.GetName()}
	for _, lease := range []*leasedv1.Lease{state.GetLease(), state.GetPrevious().GetLease(), state.GetJob().GetLastTry().GetLease()} {
		texts = append(texts, lease.GetHolder(), lease.GetJobKey())
	}
	for _, waiter := range state.GetWaiters() {
		texts = append(texts, waiter.GetHolder())
	}
	for _, ban := range state.GetBans() {
		texts = append(texts, ban.GetHolder())
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		// A name copied from the page has its invisible characters spelled out.
		return strings.Contains(simplify(text), wanted) || strings.Contains(simplify(visible(text)), wanted)
	})
}

// batch is one answer of List or ListJobs.
type batch interface {
	GetStates() []*leasedv1.LeaseState
	GetNextPageToken() string
}

// reader makes one call of List or ListJobs.
type reader func(token string, size int32) (batch, error)

// collect reads from token on until it has limit rows that match the selection, and says where to go on.
// A name and its seats make one row, unless the selection asks for seats.
func (s site) collect(ctx context.Context, read reader, token string, asked selection, limit int) ([]*leasedv1.LeaseState, string, error) {
	var found []*leasedv1.LeaseState
	seats := newSeating(s.source)
	wanted := simplify(asked.Search)
	foldSeats := !strings.Contains(asked.Prefix, wire.SeatMark) && !strings.Contains(wanted, wire.SeatMark)
	size := searchBatch
	if wanted == "" {
		size = min(searchBatch, limit)
	}
	for range maxListCalls {
		answer, err := read(token, int32(size))
		if err != nil {
			return nil, "", err
		}
		states := answer.GetStates()
		matches := slices.DeleteFunc(slices.Clone(states), func(state *leasedv1.LeaseState) bool { return wanted != "" && !mentions(state, wanted) })
		if foldSeats {
			if err := seats.load(ctx, matches, limit-len(found)); err != nil {
				return nil, "", err
			}
		}
		rows, surplus := addRows(found, matches, seats, limit)
		if surplus != nil {
			// Only the end of a batch has a token, so ask for one that ends where the page does.
			size = slices.Index(states, surplus)
			if size == 0 {
				break
			}
			continue
		}
		found = rows
		token = answer.GetNextPageToken()
		// A full page reads on past its last name's seats, or the next would show that name again.
		if token == "" || len(found) == limit && found[limit-1].GetSeats() == 0 {
			break
		}
		size = searchBatch
	}
	return found, token, nil
}

// addRows appends the rows of the leases, each once, and returns the first lease whose row would pass the limit.
func addRows(rows, states []*leasedv1.LeaseState, seats seating, limit int) (all []*leasedv1.LeaseState, surplus *leasedv1.LeaseState) {
	for _, state := range states {
		row := seats.row(state)
		if slices.Contains(rows, row) {
			continue
		}
		if len(rows) == limit {
			return rows, state
		}
		rows = append(rows, row)
	}
	return rows, nil
}

type listView struct {
	selection
	All    bool
	Leases []summary
	Paging paging
}

func (s site) list(ctx context.Context, query url.Values, now time.Time) (view, error) {
	content := listView{selection: selectionOf(query), All: query.Get("all") != ""}
	// Whoever asks for a name wants it whether or not it is held.
	activeOnly := !content.All && content.selection == selection{}
	states, next, err := s.collect(ctx, func(token string, size int32) (batch, error) {
		return s.source.List(ctx, &leasedv1.ListRequest{Prefix: content.Prefix, ActiveOnly: activeOnly, PageToken: token, PageSize: size})
	}, query.Get("page"), content.selection, leasesPerPage)
	if err != nil {
		return view{}, err
	}
	for _, state := range states {
		content.Leases = append(content.Leases, summary{state, now})
	}
	content.Paging = pagingOf(query, next)
	return view{http.StatusOK, "list.html", content}, nil
}
