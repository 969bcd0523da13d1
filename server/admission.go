package server

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/wire"
)

// uploadTimeout is how long a caller that froze while sending a large request keeps
// its part of the budget. Five of the largest arrive in that time at 20 Mbit/s.
const uploadTimeout = 10 * time.Second

// admitted returns a service whose unary calls take their requests' bytes from the
// budget. An interceptor would be too late: gRPC has by then read and decoded the
// request, however many others it is holding.
func (i *instance) admitted(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	for index, method := range service.Methods {
		name := "/" + service.ServiceName + "/" + method.MethodName
		service.Methods[index].Handler = func(server any, ctx context.Context, decode func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
			call := admission{budget: i.service.budget, method: name}
			defer call.end()
			return method.Handler(server, ctx, func(request any) error {
				err := call.receive(ctx, request.(proto.Message), decode)
				if wire.ReasonOf(err) == wire.Overloaded {
					i.observer.finish(ctx, i.observer.methods[name], err)
				}
				return err
			}, next)
		}
	}
	return &service
}

// admission is one call's part of the budget.
type admission struct {
	budget  *budget.Budget
	method  string
	release func()
}

// framedStream is the part of gRPC's transport stream that tells a message's size
// before the message is read. The public API has no way to do so.
type framedStream interface {
	RecvCompress() string
	ReadMessageHeader(header []byte) error
	Read(size int) (mem.BufferSlice, error)
}

func (a *admission) receive(ctx context.Context, request proto.Message, decode func(any) error) error {
	stream, framed := grpc.ServerTransportStreamFromContext(ctx).(framedStream)
	if !framed || stream.RecvCompress() != "" && stream.RecvCompress() != encoding.Identity {
		// Only decoding shows the size of a compressed request.
		if err := decode(request); err != nil {
			return err
		}
		return a.take(ctx, proto.Size(request))
	}

	var header [5]byte // A flag for compression, and the size.
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return unreadable(err)
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > wire.MaxRequestBytes {
		return status.Errorf(codes.ResourceExhausted, "the request has %d bytes, and a write may have at most %d", size, wire.MaxWriteBytes)
	}
	if err := a.take(ctx, int(size)); err != nil {
		return err
	}
	if size <= budget.SmallBytes {
		return readMessage(stream, int(size), request)
	}

	// The end of the call ends the read.
	read := make(chan error, 1)
	go func() { read <- readMessage(stream, int(size), request) }()
	select {
	case err := <-read:
		return err
	case <-time.After(uploadTimeout):
		return status.Errorf(codes.DeadlineExceeded, "the request's %d bytes did not arrive within %v", size, uploadTimeout)
	}
}

// take leaves out lease commands and reads, which are small unless they are invalid.
func (a *admission) take(ctx context.Context, size int) (err error) {
	writes := a.method == leasedv1.LeaseService_FencedWrite_FullMethodName || a.method == leasedv1.LeaseService_JointWrite_FullMethodName
	switch {
	case a.method == leasedv1.LeaseService_RenewBundle_FullMethodName:
		a.release, err = a.budget.TakeBundle(ctx, size)
	case writes || size > budget.SmallBytes:
		a.release, err = a.budget.TakeMessage(ctx, size)
	}
	return err
}

func (a *admission) end() {
	if a.release != nil {
		a.release()
	}
}

func readMessage(stream framedStream, size int, request proto.Message) error {
	data, err := stream.Read(size)
	if err != nil {
		return unreadable(err)
	}
	defer data.Free()
	if err := proto.Unmarshal(data.Materialize(), request); err != nil {
		return unreadable(err)
	}
	return nil
}

// unreadable keeps the status of a call that was cancelled or ran out of time.
func unreadable(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.Errorf(codes.Internal, "cannot read the request: %v", err)
}
