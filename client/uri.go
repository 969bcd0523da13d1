package client

import (
	"context"
	"errors"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// FencedURI returns a MongoDB connection string for this tenure. Whatever a driver
// writes through it commits within the tenure or not at all, and fails afterwards
// with the code name StaleGeneration. The database is the URI's default, and may be
// empty.
//
// Connect anew in each tenure, and keep the URI out of logs: until the tenure ends
// it allows what the lease may read and write. Writes through it do not feed the
// [Watchdog]. It fails with [ErrNoGateway] if the service has no gateway.
func (l *Lease) FencedURI(ctx context.Context, database string) (_ string, err error) {
	if err := l.usable(); err != nil {
		return "", err
	}
	if err := wire.CheckLabel("database", database); err != nil {
		return "", translate(err)
	}
	ctx, span := l.client.telemetry.trace(ctx, "leased.FencedURI", l.name)
	defer func() { span.end(err) }()
	request := &leasedv1.FencedURIRequest{Name: l.name, Generation: l.generation, Database: database}
	response, err := l.client.pool.FencedURI(ctx, l.client.call(l.name), request, tenureIDs(l.also))
	err = translate(err)
	if errors.Is(err, ErrLost) {
		l.end(err)
	}
	return response.GetUri(), err
}
