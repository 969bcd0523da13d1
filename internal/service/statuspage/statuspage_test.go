package statuspage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// answers is a Source for what a real service gives too rarely to test.
type answers struct {
	pages   [][]*leasedv1.LeaseState
	state   *leasedv1.LeaseState
	history []*leasedv1.PastTenure
	actions []*leasedv1.Action
	err     error
}

func (a answers) List(_ context.Context, request *leasedv1.ListRequest) (*leasedv1.ListResponse, error) {
	index, _ := strconv.Atoi(request.GetPageToken())
	page := &leasedv1.ListResponse{States: a.pages[index]}
	if index+1 < len(a.pages) {
		page.NextPageToken = strconv.Itoa(index + 1)
	}
	return page, a.err
}

func (a answers) ListJobs(context.Context, *leasedv1.ListJobsRequest) (*leasedv1.ListJobsResponse, error) {
	return &leasedv1.ListJobsResponse{States: []*leasedv1.LeaseState{a.state}}, a.err
}

func (a answers) Get(context.Context, *leasedv1.GetRequest) (*leasedv1.GetResponse, error) {
	return &leasedv1.GetResponse{State: a.state}, a.err
}

func (a answers) History(context.Context, *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error) {
	return &leasedv1.HistoryResponse{Tenures: a.history, Actions: a.actions}, a.err
}

func show(t *testing.T, source Source, target string, wantCode int) string {
	t.Helper()
	recorder := httptest.NewRecorder()
	New(source).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, target, nil))
	if recorder.Code != wantCode || !strings.HasPrefix(recorder.Header().Get("Content-Security-Policy"), "default-src 'none'") {
		t.Fatalf("%s: %d %v\n%s", target, recorder.Code, recorder.Header(), recorder.Body)
	}
	return recorder.Body.String()
}

func TestUsersTextStaysText(t *testing.T) {
	const markup = "\"><script>\u202e"
	now := timestamppb.Now()
	declared := &leasedv1.Slot{Time: now, NextTime: now, Schedule: markup}
	lease := &leasedv1.Lease{Name: markup, Holder: markup, Value: markup, JobKey: markup, Generation: 2, AcquiredAt: now, Ttl: durationpb.New(time.Minute), Slot: declared}
	lease.Handover = &leasedv1.Handover{To: markup, Reason: markup, Actor: markup, RequestedAt: now}
	past := &leasedv1.PastTenure{
		Lease: &leasedv1.Lease{Holder: markup, JobKey: markup, Generation: 1, AcquiredAt: now, Slot: declared, Handover: lease.GetHandover()}, EndedAt: now,
		Principal: markup, Peer: markup, EndedBy: markup, RevokeReason: markup, EndReason: leasedv1.EndReason_END_REASON_REVOKED,
		Outcome: &leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_FAILED, Signal: markup, Error: markup},
	}
	job := &leasedv1.Job{Slot: declared, LastTry: past, LastSuccess: &leasedv1.Completion{JobKey: markup, Holder: markup}}
	actions := []*leasedv1.Action{{Time: now, Until: now, Actor: markup, Reason: markup, Holder: markup, JobKey: markup}, {Time: now, Holder: markup}}
	for _, state := range []*leasedv1.LeaseState{
		{Name: markup, Job: job, Lease: lease, Waiters: slices.Repeat([]*leasedv1.Waiter{{Holder: markup, Since: now}}, 3), Disabled: true, DisabledReason: markup},
		{Name: markup, Job: job, Previous: past, Delay: leasedv1.Delay_DELAY_LOCK_DELAY},
		{Name: markup, Job: job, Seats: 2, SeatStates: []*leasedv1.LeaseState{{Name: markup + "#seat-1", Lease: lease}}},
		{Name: markup, Job: job, Previous: past, Delay: leasedv1.Delay_DELAY_HOLDER_STOPPING, Bans: []*leasedv1.Ban{{Holder: markup, Reason: markup}}},
	} {
		source := answers{pages: [][]*leasedv1.LeaseState{{state}}, state: state, history: []*leasedv1.PastTenure{past}, actions: actions}
		for _, target := range []string{"/?prefix=", "/?search=", "/?search=none", "/jobs?search=", "/jobs?search=none", "/lease?name="} {
			page := show(t, source, target+url.QueryEscape(markup), http.StatusOK)
			// The search box holds what was typed, and its direction ends with it.
			page = regexp.MustCompile(`<input [^>]*>`).ReplaceAllString(page, "")
			if strings.Contains(page, "<script>") || strings.Contains(page, "\u202e") || !strings.Contains(page, `&#34;&gt;&lt;script&gt;\u202e`) {
				t.Errorf("%s:\n%s", target, page)
			}
		}
	}
}

func TestVisible(t *testing.T) {
	for text, want := range map[string]string{
		" ": "␣", "  a b ": "␣␣a b␣", "a\u202eb": `a\u202eb`, "\u2066\u200f\u061c": `\u2066\u200f\u061c`, "\u00a0\u200b": `\u00a0\u200b`,
		"\u3164\u2800\ufe0f": `\u3164\u2800\ufe0f`, "a\nb": `a\nb`, "Größe/日本/שלום": "Größe/日本/שלום",
	} {
		if got := visible(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestShortAnswersFillOnePage(t *testing.T) {
	source := answers{pages: make([][]*leasedv1.LeaseState, maxListCalls+1)}
	source.pages[2] = []*leasedv1.LeaseState{{Name: "early"}}
	source.pages[maxListCalls] = []*leasedv1.LeaseState{{Name: "late"}}
	page := show(t, source, "/?all=on", http.StatusOK)
	if !strings.Contains(page, ">early<") || strings.Contains(page, ">late<") || !strings.Contains(page, fmt.Sprintf(`href="?all=on&amp;page=%d"`, maxListCalls)) {
		t.Errorf("want the early lease and a link onward:\n%s", page)
	}
}

func TestATenureThatEndsBetweenTheReadsIsShownOnce(t *testing.T) {
	lease := &leasedv1.Lease{Generation: 7, AcquiredAt: timestamppb.Now()}
	page := show(t, answers{
		state:   &leasedv1.LeaseState{Name: "job", Lease: lease},
		history: []*leasedv1.PastTenure{{Lease: lease, EndedAt: timestamppb.Now(), EndReason: leasedv1.EndReason_END_REASON_RELEASED}},
	}, "/lease?name=job", http.StatusOK)
	if strings.Count(page, `id="generation-7"`) != 1 || !strings.Contains(page, `class="bar" data-is="released"`) {
		t.Error(page)
	}
}

func TestAnErrorFromBelowTheAPIIsNotShown(t *testing.T) {
	if page := show(t, answers{err: errors.New("driver text")}, "/lease?name=job", http.StatusServiceUnavailable); strings.Contains(page, "driver text") {
		t.Error(page)
	}
}

func endedTenure(holder, end string, from, renewed, until time.Duration) tenure {
	origin := time.Date(2026, 5, 29, 12, 0, 0, 0, time.UTC)
	lease := &leasedv1.Lease{Holder: holder, Generation: 1, AcquiredAt: timestamppb.New(origin.Add(from)), RenewedAt: timestamppb.New(origin.Add(renewed))}
	return tenureOf(&leasedv1.PastTenure{Lease: lease}, end, origin.Add(until))
}

func TestTimelineIsToScale(t *testing.T) {
	drawn := drawTimeline([]tenure{
		endedTenure("a", "released", 95*time.Second, 95*time.Second, 100*time.Second),
		endedTenure("b", "expired", 25*time.Second, 45*time.Second, 75*time.Second),
		endedTenure("a", "revoked", 0, 0, time.Millisecond),
	})
	var got []string
	for _, lane := range drawn.Lanes {
		for _, bar := range lane.Bars {
			got = append(got, fmt.Sprint(lane.Holder, " ", bar.X, bar.Width, bar.SolidWidth, " ", bar.Label))
		}
	}
	for _, tick := range drawn.Ticks {
		got = append(got, fmt.Sprint(tick.X, " ", tick.Label))
	}
	want := []string{"a 95 5 5 #1", "a 0 0.4 0.4 ", "b 25 50 20 #1 expired", "30 12:00:30", "60 12:01:00", "90 12:01:30"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTimelineShowsEveryTenureWhateverTheClocksSaid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		moment := rapid.Map(rapid.Int64Range(0, int64(400*day)), func(n int64) time.Duration { return time.Duration(n) })
		tenures := make([]tenure, rapid.IntRange(1, tenuresPerPage).Draw(t, "count"))
		for index := range tenures {
			holder := strconv.Itoa(rapid.IntRange(0, 2*maxLanes).Draw(t, "holder"))
			tenures[index] = endedTenure(holder, "expired", moment.Draw(t, "from"), moment.Draw(t, "renewed"), moment.Draw(t, "until"))
		}
		drawn, bars := drawTimeline(tenures), 0
		for _, lane := range drawn.Lanes {
			for _, bar := range lane.Bars {
				bars++
				inside := bar.X >= -1e-9 && bar.X+bar.Width <= 100+1e-9 && bar.SolidWidth >= minBarWidth && bar.SolidWidth <= bar.Width
				if !inside || lane.Holder != bar.Tenure.GetLease().GetHolder() && !strings.HasSuffix(lane.Holder, "other holders") {
					t.Fatalf("lane %q has %+v", lane.Holder, bar)
				}
			}
		}
		if bars != len(tenures) || len(drawn.Lanes) > maxLanes {
			t.Fatalf("%d bars for %d tenures, in %d lanes", bars, len(tenures), len(drawn.Lanes))
		}
	})
}

func TestSpan(t *testing.T) {
	for length, want := range map[time.Duration]string{
		-time.Second: "0 ms", 250 * time.Millisecond: "250 ms", 2540 * time.Millisecond: "2.5 s", 9990 * time.Millisecond: "10 s",
		30 * time.Second: "30 s", 5 * time.Minute: "5 min", 61 * time.Minute: "1 h 1 min", 50 * time.Hour: "2 d 2 h",
	} {
		if got := span(length); got != want {
			t.Errorf("%v: got %q, want %q", length, got, want)
		}
	}
}
