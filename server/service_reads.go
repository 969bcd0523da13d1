package server

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/watch"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// maxPageBytes keeps a page inside the 4 MiB that gRPC clients accept by default.
const maxPageBytes = 3 << 20

// pageEntryBytes is the memory for an entry with the longest value, as read and as sent.
const pageEntryBytes = 2 * (wire.MaxValueBytes + 1<<10)

func (s *service) Get(ctx context.Context, request *leasedv1.GetRequest) (*leasedv1.GetResponse, error) {
	state, err := s.stateAfter(ctx, request.GetName(), lease.ReadSeats{})
	if err != nil {
		return nil, err
	}
	return &leasedv1.GetResponse{State: state}, nil
}

func (s *service) stateAfter(ctx context.Context, name string, command lease.Command) (*leasedv1.LeaseState, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	outcome, err := s.leases.Do(ctx, name, command)
	if err != nil {
		return nil, err
	}
	message := s.timedStateMessage(outcome.State, outcome.TimeLeft)
	message.SeatStates = s.seatMessages(outcome.Seats)
	return message, nil
}

func (s *service) List(ctx context.Context, request *leasedv1.ListRequest) (*leasedv1.ListResponse, error) {
	states, next, err := s.list(ctx, request, store.Scan{ActiveOnly: request.GetActiveOnly()})
	if err != nil {
		return nil, err
	}
	return &leasedv1.ListResponse{States: states, NextPageToken: next}, nil
}

type (
	paged interface {
		GetPageSize() int32
		GetPageToken() string
	}
	listRequest interface {
		paged
		prefixed
	}
)

// list reads one page of a scan, under the request's prefix.
func (s *service) list(ctx context.Context, request listRequest, scan store.Scan) (states []*leasedv1.LeaseState, nextToken string, err error) {
	size, after, err := page(wire.ListPage, request)
	if err = cmp.Or(wire.CheckLabel("prefix", request.GetPrefix()), err); err != nil {
		return nil, "", err
	}
	at, err := s.store.Now(ctx)
	if err != nil {
		return nil, "", s.storeError(ctx, err)
	}
	release, err := s.budget.TakeRead(ctx, size*pageEntryBytes)
	if err != nil {
		return nil, "", err
	}
	defer release()
	bytes := 0
	scan.Prefix = request.GetPrefix()
	scan.After = string(after)
	caller := access.FromContext(ctx)
	parts := caller.Narrow(access.Read, scan.Selection)
	for state, err := range store.LeasesIn(ctx, s.store, at, scan, parts) {
		if err != nil {
			return nil, "", s.storeError(ctx, err)
		}
		if !caller.May(access.Read, state.Name) {
			continue
		}
		if count := len(states); count == size || bytes > maxPageBytes {
			// The token holds a name, so it must be one that the caller has seen.
			return states, wire.Seal(wire.ListPage, []byte(states[count-1].GetName())), nil
		}
		message := s.timedStateMessage(&state, s.leases.TimeLeft(&state))
		states = append(states, message)
		bytes += proto.Size(message)
	}
	return states, "", nil
}

// page returns a request's page size, and its token's content or nil.
func page(kind wire.TokenKind, request paged) (size int, token []byte, err error) {
	size = cmp.Or(int(request.GetPageSize()), wire.DefaultPageSize)
	if size < 0 || size > wire.MaxPageSize {
		return 0, nil, wire.InvalidField("page_size", "must be from 1 to %d, not %d", wire.MaxPageSize, size)
	}
	if request.GetPageToken() != "" {
		token, err = wire.Unseal(kind, request.GetPageToken())
	}
	return size, token, err
}

func (s *service) Watch(request *leasedv1.WatchRequest, stream grpc.ServerStreamingServer[leasedv1.WatchResponse]) error {
	selection := store.Selection{Name: request.GetName(), Prefix: request.GetPrefix()}
	if err := cmp.Or(wire.CheckLabel("name", selection.Name), wire.CheckLabel("prefix", selection.Prefix)); err != nil {
		return err
	}
	if selection.Name != "" && selection.Prefix != "" {
		return wire.InvalidField("prefix", "cannot be given together with name")
	}
	caller := access.FromContext(stream.Context())
	watched := watch.Request{
		Selection: selection, Cursor: request.GetCursor(),
		Parts: func() []store.Selection { return caller.Narrow(access.Read, selection) },
	}
	return s.watchers.Watch(stream.Context(), watched, func(message watch.Message) error {
		response := &leasedv1.WatchResponse{Type: message.Type, Cursor: message.Cursor}
		if message.State != nil {
			if !caller.May(access.Read, message.State.Name) {
				return nil
			}
			response.State = s.stateMessage(message.State)
		}
		return stream.Send(response)
	})
}
