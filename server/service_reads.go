package server

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"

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
	state, err := s.stateAfter(ctx, request.GetName(), lease.Read{})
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
	return timedStateMessage(outcome.State, outcome.TimeLeft), nil
}

func (s *service) List(ctx context.Context, request *leasedv1.ListRequest) (*leasedv1.ListResponse, error) {
	size, after, err := page(wire.ListPage, request)
	if err = cmp.Or(wire.CheckLabel("prefix", request.GetPrefix()), err); err != nil {
		return nil, err
	}
	at, err := s.store.Now(ctx)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	release, err := s.budget.TakeRead(ctx, size*pageEntryBytes)
	if err != nil {
		return nil, err
	}
	defer release()
	response := &leasedv1.ListResponse{}
	bytes := 0
	scan := store.Scan{Selection: store.Selection{Prefix: request.GetPrefix()}, After: string(after), ActiveOnly: request.GetActiveOnly()}
	parts := access.FromContext(ctx).Narrow(access.Read, scan.Selection)
	for state, err := range store.LeasesIn(ctx, s.store, at, scan, parts) {
		if err != nil {
			return nil, s.storeError(ctx, err)
		}
		if count := len(response.States); count == size || bytes > maxPageBytes {
			// The token holds a name, so it must be one that the caller has seen.
			response.NextPageToken = wire.Seal(wire.ListPage, []byte(response.States[count-1].GetName()))
			break
		}
		message := timedStateMessage(&state, s.leases.TimeLeft(&state))
		response.States = append(response.States, message)
		bytes += proto.Size(message)
	}
	return response, nil
}

func (s *service) History(ctx context.Context, request *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error) {
	size, token, err := page(wire.HistoryPage, request)
	if err = cmp.Or(wire.CheckName(request.GetName()), err); err != nil {
		return nil, err
	}
	below := int64(math.MaxInt64)
	if token != nil {
		if _, err := binary.Decode(token, binary.BigEndian, &below); err != nil {
			return nil, wire.HistoryPage.Invalid()
		}
	}
	at, err := s.store.Now(ctx)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	release, err := s.budget.TakeRead(ctx, size*pageEntryBytes)
	if err != nil {
		return nil, err
	}
	defer release()
	tenures, err := s.store.History(ctx, at, request.GetName(), below, size+1)
	if err != nil {
		return nil, s.storeError(ctx, err)
	}
	response := &leasedv1.HistoryResponse{}
	if len(tenures) > size {
		tenures = tenures[:size]
		response.NextPageToken = wire.Seal(wire.HistoryPage, binary.BigEndian.AppendUint64(nil, uint64(tenures[size-1].Generation)))
	}
	for i := range tenures {
		response.Tenures = append(response.Tenures, pastMessage(request.GetName(), &tenures[i]))
	}
	return response, nil
}

// page returns a request's page size, and its token's content or nil.
func page(kind wire.TokenKind, request interface {
	GetPageSize() int32
	GetPageToken() string
}) (size int, token []byte, err error) {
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
			response.State = stateMessage(message.State)
		}
		return stream.Send(response)
	})
}
