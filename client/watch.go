package client

import (
	"context"
	"iter"
	"slices"
	"unicode/utf8"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// WatchOption configures [Client.Watch], [Client.WatchPrefix] or [Client.Follow].
type WatchOption func(*watchSettings)

type watchSettings struct {
	cursor        string
	onUnreachable func(error)
}

// After starts a watch after the event that carried cursor. If the changes since
// then are no longer known, it opens with a snapshot as usual. Follow ignores it.
func After(cursor string) WatchOption { return func(s *watchSettings) { s.cursor = cursor } }

// OnUnreachable reports each time that every instance has failed the watch in
// turn. What it last yielded may be out of date from then until it yields again.
func OnUnreachable(report func(error)) WatchOption {
	return func(s *watchSettings) { s.onUnreachable = report }
}

// Watch yields a snapshot of the lease, then every change of its tenure once and
// in order, and a heartbeat at least every 5 s. When the stream breaks or misses
// two heartbeats it resumes on another instance; if that leaves a gap, a new
// snapshot follows. An error is final: ctx has ended, or the watch was refused.
func (c *Client) Watch(ctx context.Context, name string, options ...WatchOption) iter.Seq2[*leasedv1.WatchResponse, error] {
	return c.watch(ctx, name, "", wire.CheckName(name), options)
}

// WatchPrefix is [Client.Watch] for every lease whose name starts with prefix.
func (c *Client) WatchPrefix(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[*leasedv1.WatchResponse, error] {
	return c.watch(ctx, "", prefix, wire.CheckLabel("prefix", prefix), options)
}

func (c *Client) watch(ctx context.Context, name, prefix string, invalid error, options []WatchOption) iter.Seq2[*leasedv1.WatchResponse, error] {
	var settings watchSettings
	for _, option := range options {
		option(&settings)
	}
	if invalid == nil && !utf8.ValidString(settings.cursor) {
		invalid = wire.BrokenRule(wire.CursorInvalid, "cursor", "must come from a watch")
	}
	return func(yield func(*leasedv1.WatchResponse, error) bool) {
		if invalid != nil {
			yield(nil, translate(invalid))
			return
		}
		request := &leasedv1.WatchRequest{Name: name, Prefix: prefix, Cursor: settings.cursor}
		onUnreachable := func(err error) {
			if settings.onUnreachable != nil {
				settings.onUnreachable(unavailable(err))
			}
		}
		for event, err := range c.pool.Watch(ctx, request, onUnreachable) {
			if !yield(event, translate(err)) {
				return
			}
		}
	}
}

// Leader is whoever holds a lease. The zero value means that nobody does.
type Leader struct {
	Holder     string
	Generation int64
	// Value is what the holder advertises.
	Value string
}

func leaderOf(state *leasedv1.LeaseState) Leader {
	lease := state.GetLease()
	return Leader{Holder: lease.GetHolder(), Generation: lease.GetGeneration(), Value: lease.GetValue()}
}

// Leader returns the lease's present holder. A name with [Seats] has none: each seat has its own.
func (c *Client) Leader(ctx context.Context, name string) (leader Leader, err error) {
	if err := wire.CheckName(name); err != nil {
		return Leader{}, translate(err)
	}
	ctx, span := c.telemetry.trace(ctx, "leased.Leader", name)
	defer func() { span.end(err) }()
	err = c.pool.Do(ctx, c.call(name), func(ctx context.Context, connection *endpoints.Connection) error {
		response, err := connection.Leases.Get(ctx, &leasedv1.GetRequest{Name: name})
		leader = leaderOf(response.GetState())
		return err
	})
	return leader, translate(err)
}

// Follow yields the lease's present holder, and again whenever the holder or its
// value changes or the service is back from being unreachable. It resumes and
// ends as [Client.Watch] does. News takes time to travel, so use it to find the
// leader and never to decide that this process is the leader.
//
// A name with [Seats] has no leader. Follow one seat by its own name, or see them all
// with [Client.WatchPrefix] and NAME#seat-.
func (c *Client) Follow(ctx context.Context, name string, options ...WatchOption) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var current, yielded Leader
		due := true
		fromSnapshot := func(s *watchSettings) {
			report := s.onUnreachable
			s.cursor = ""
			s.onUnreachable = func(err error) {
				due = true
				if report != nil {
					report(err)
				}
			}
		}
		for event, err := range c.Watch(ctx, name, append(slices.Clip(options), fromSnapshot)...) {
			if err != nil {
				yield(Leader{}, err)
				return
			}
			if event.GetState() != nil || event.GetType() == leasedv1.EventType_EVENT_TYPE_SNAPSHOT_BEGIN {
				current = leaderOf(event.GetState())
			}
			// Only an unfinished snapshot has no cursor.
			if event.GetCursor() == "" || !due && current == yielded {
				continue
			}
			due = false
			yielded = current
			if !yield(current, nil) {
				return
			}
		}
	}
}
