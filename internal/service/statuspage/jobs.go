package statuspage

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// jobsPerPage is large because only the jobs of one page can be put in order of urgency.
	jobsPerPage = 1000
	// jobsWithSlots bounds the histories that one page reads, and historyReaders how many it reads at once.
	jobsWithSlots  = 30
	historyReaders = 4
	// triesRead leaves room for retries among the slots shown.
	triesRead = 2 * slotsShown
)

// JobStatus is overdue, running, failed, due or ok, as in `leasectl jobs`.
func (s summary) JobStatus() string {
	switch {
	case s.GetJob().GetOverdue():
		return "overdue"
	case s.GetLease().GetSlot() != nil:
		return "running"
	case s.LastTryFailed():
		return "failed"
	case s.Unstarted():
		return "due"
	default:
		return "ok"
	}
}

// LastTry is the job's last try that has ended.
func (s summary) LastTry() tenure { return pastTenure(s.GetJob().GetLastTry()) }

// LastTryFailed reports whether a try has ended since the last success.
func (s summary) LastTryFailed() bool {
	return s.GetJob().GetLastTry().GetLease().GetGeneration() > s.GetJob().GetLastSuccess().GetGeneration()
}

// Unstarted reports whether the job's next slot has come and no host has begun it.
func (s summary) Unstarted() bool { return s.GetJob().GetSlot().GetNextTime().AsTime().Before(s.Now) }

type jobRow struct {
	summary
	Slots []slot
}

// urgency is lowest for the jobs to show first.
func (j jobRow) urgency() int {
	switch {
	case j.GetJob().GetOverdue():
		return 0
	case j.LastTryFailed():
		return 1
	case j.GetDisabled():
		return 2
	default:
		return 3
	}
}

type jobsView struct {
	selection
	Jobs []jobRow
	// Counts is the number of jobs with each status.
	Counts map[string]int
	// WithSlots is how many jobs show their slots, if not all do.
	WithSlots int
	Paging    paging
}

func (s site) jobs(ctx context.Context, query url.Values, now time.Time) (view, error) {
	content := jobsView{selection: selectionOf(query), Counts: map[string]int{}}
	states, next, err := s.collect(ctx, func(token string, size int32) (batch, error) {
		return s.source.ListJobs(ctx, &leasedv1.ListJobsRequest{Prefix: content.Prefix, PageToken: token, PageSize: size})
	}, query.Get("page"), content.selection, jobsPerPage)
	if wire.ReasonOf(err) == wire.UpgradeNeeded {
		return view{http.StatusOK, "upgrade.html", nil}, nil
	}
	if err != nil {
		return view{}, err
	}
	for _, state := range states {
		row := jobRow{summary: summary{state, now}}
		content.Jobs = append(content.Jobs, row)
		content.Counts[row.JobStatus()]++
	}
	slices.SortStableFunc(content.Jobs, func(a, b jobRow) int { return cmp.Compare(a.urgency(), b.urgency()) })
	content.Paging = pagingOf(query, next)

	detailed := content.Jobs
	if len(detailed) > jobsWithSlots {
		detailed = detailed[:jobsWithSlots]
		content.WithSlots = jobsWithSlots
	}
	if err := s.addSlots(ctx, detailed); err != nil {
		return view{}, err
	}
	return view{http.StatusOK, "jobs.html", content}, nil
}

func (s site) addSlots(ctx context.Context, rows []jobRow) error {
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(historyReaders)
	for index := range rows {
		row := &rows[index]
		readers.Go(func() error {
			history, err := s.source.History(ctx, &leasedv1.HistoryRequest{Name: row.GetName(), PageSize: triesRead})
			if err != nil {
				return err
			}
			row.Slots = row.recentSlots(row.withCurrent(pastTenures(history)))
			return nil
		})
	}
	return readers.Wait()
}
