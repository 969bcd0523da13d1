package endpoints

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// FencedURI fetches a tenure's connection string. An instance that does not know the
// call has no gateway either, so it too gives NO_GATEWAY.
func (p *Pool) FencedURI(ctx context.Context, call Call, request *leasedv1.FencedURIRequest) (response *leasedv1.FencedURIResponse, err error) {
	err = p.Do(ctx, call, func(ctx context.Context, connection *Connection) (err error) {
		response, err = connection.Leases.FencedURI(ctx, request)
		return err
	})
	if status.Code(err) == codes.Unimplemented {
		return nil, wire.Errorf(wire.NoGateway, "the instance is of a release that has no gateway: upgrade every instance, and start them with --gateway-listen")
	}
	return response, err
}
