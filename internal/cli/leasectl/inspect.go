package leasectl

import (
	"context"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// Get prints one name's state.
func (s *Session) Get(ctx context.Context, name string) error {
	response, err := send(ctx, s, s.call(name), leasedv1.LeaseServiceClient.Get, &leasedv1.GetRequest{Name: name})
	if err != nil {
		return err
	}
	return s.print.State(response)
}

// List prints every page of leases as one.
func (s *Session) List(ctx context.Context, prefix string, activeOnly bool) error {
	if err := wire.CheckLabel("--prefix", prefix); err != nil {
		return err
	}
	request := &leasedv1.ListRequest{Prefix: prefix, ActiveOnly: activeOnly, PageSize: wire.MaxPageSize}
	all := &leasedv1.ListResponse{}
	for {
		page, err := send(ctx, s, s.call(prefix), leasedv1.LeaseServiceClient.List, request)
		if err != nil {
			return err
		}
		all.States = append(all.States, page.GetStates()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return s.print.List(all)
		}
	}
}

// History prints a name's latest tenures, up to limit, and the operators' actions among them.
func (s *Session) History(ctx context.Context, name string, limit int32) error {
	if limit < 1 {
		return Usagef("--limit must be at least 1, not %d", limit)
	}
	all := &leasedv1.HistoryResponse{}
	for left := limit; left > 0; {
		request := &leasedv1.HistoryRequest{Name: name, PageToken: all.GetNextPageToken(), PageSize: min(left, wire.MaxPageSize)}
		page, err := send(ctx, s, s.call(name), leasedv1.LeaseServiceClient.History, request)
		if err != nil {
			return err
		}
		all.Tenures = append(all.Tenures, page.GetTenures()...)
		all.Actions = append(all.Actions, page.GetActions()...)
		left -= int32(len(page.GetTenures())) //nolint:gosec // A page is at most the size asked for.
		if all.NextPageToken = page.GetNextPageToken(); all.NextPageToken == "" {
			return s.print.History(all)
		}
	}
	defer s.print.Notef("these are the latest %d tenures; raise --limit for more", limit)
	return s.print.History(all)
}

// Watch prints events until it is interrupted.
func (s *Session) Watch(ctx context.Context, request *leasedv1.WatchRequest) error {
	if err := wire.CheckLabel("--prefix", request.GetPrefix()); err != nil {
		return err
	}
	var cursor string
	var err error
	if untilInterrupted(ctx, func(ctx context.Context) { cursor, err = s.follow(ctx, request) }) == 0 {
		return err
	}
	if cursor != "" {
		s.print.Notef("to resume, add --cursor %s", cursor)
	}
	return nil
}

// follow returns the cursor of the last event that it printed.
func (s *Session) follow(ctx context.Context, request *leasedv1.WatchRequest) (cursor string, err error) {
	cursor = request.GetCursor()
	started, silent := false, false
	unreachable := func(err error) {
		if !silent {
			s.noteOutage(err)
		}
		silent = true
	}
	for event, err := range s.pool.Watch(ctx, request, unreachable) {
		if err != nil {
			return cursor, err
		}
		if !started {
			if err := s.print.EventHeader(); err != nil {
				return cursor, err
			}
		}
		started, silent = true, false
		if event.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN && cursor != "" {
			s.print.Notef("some changes were missed; a new snapshot follows")
		}
		if err := s.print.Event(event); err != nil {
			return cursor, err
		}
		cursor = event.GetCursor()
	}
	return cursor, nil
}
