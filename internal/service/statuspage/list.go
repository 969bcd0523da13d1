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
)

const (
	leasesPerPage = 100
	// searchBatch is how many leases a search reads in one call. No index serves it.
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

// collect reads from token on until it has limit leases that match the search, and says where to go on.
func collect(read func(token string, size int32) (batch, error), token, search string, limit int) ([]*leasedv1.LeaseState, string, error) {
	var found []*leasedv1.LeaseState
	wanted := simplify(search)
	size := searchBatch
	for range maxListCalls {
		room := limit - len(found)
		if wanted == "" {
			size = min(searchBatch, room)
		}
		answer, err := read(token, int32(size))
		if err != nil {
			return nil, "", err
		}
		states := answer.GetStates()
		matches := slices.DeleteFunc(slices.Clone(states), func(state *leasedv1.LeaseState) bool { return wanted != "" && !mentions(state, wanted) })
		if len(matches) > room {
			// Only the end of a batch has a token, so ask for one that ends where the page does.
			size = slices.Index(states, matches[room])
			continue
		}
		found = append(found, matches...)
		token = answer.GetNextPageToken()
		if token == "" || len(found) == limit {
			break
		}
	}
	return found, token, nil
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
	states, next, err := collect(func(token string, size int32) (batch, error) {
		return s.source.List(ctx, &leasedv1.ListRequest{Prefix: content.Prefix, ActiveOnly: activeOnly, PageToken: token, PageSize: size})
	}, query.Get("page"), content.Search, leasesPerPage)
	if err != nil {
		return view{}, err
	}
	for _, state := range states {
		content.Leases = append(content.Leases, summary{state, now})
	}
	content.Paging = pagingOf(query, next)
	return view{http.StatusOK, "list.html", content}, nil
}
