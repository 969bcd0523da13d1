package endpoints

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// FencedURI fetches a connection string that is fenced by the request's tenure and those
// in also. An instance that does not know FencedURI has no gateway either, so it too gives NO_GATEWAY.
func (p *Pool) FencedURI(ctx context.Context, call Call, request *leasedv1.FencedURIRequest, also []*leasedv1.TenureID) (
	response *leasedv1.FencedURIResponse, err error,
) {
	err = p.Do(ctx, call, func(ctx context.Context, connection *Connection) (err error) {
		response, err = connection.fencedURI(ctx, request, also)
		return err
	})
	if status.Code(err) == codes.Unimplemented {
		return nil, wire.Errorf(wire.NoGateway, "the instance is of a release that has no gateway: upgrade every instance, and start them with --gateway-listen")
	}
	return response, err
}

func (c *Connection) fencedURI(ctx context.Context, request *leasedv1.FencedURIRequest, also []*leasedv1.TenureID) (*leasedv1.FencedURIResponse, error) {
	if len(also) == 0 {
		return c.Leases.FencedURI(ctx, request)
	}
	response, err := c.Leases.JointURI(ctx, &leasedv1.JointURIRequest{Uri: request, Also: also})
	return &leasedv1.FencedURIResponse{Uri: response.GetUri()}, explainOlder("a URI under several leases", err)
}
