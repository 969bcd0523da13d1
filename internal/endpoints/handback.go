package endpoints

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// A hand-back is a courtesy, since the tenure would lapse anyway. It gets time to
// pass a silent instance or two, and no more.
const (
	handBackTimeout = 3 * time.Second
	handBackAttempt = time.Second
)

// HandBack releases the grant of an Acquire whose caller will never see it. If
// generation is zero, the request is replayed without a wait, which either reveals
// the grant or makes the refusal final. It goes on after ctx has ended, for up to 3 s.
func (p *Pool) HandBack(ctx context.Context, request *leasedv1.AcquireRequest, seats int, generation int64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handBackTimeout)
	defer cancel()
	replay := proto.CloneOf(request)
	replay.Wait = nil
	release := &leasedv1.ReleaseRequest{Name: request.GetName(), Generation: generation}
	// Nobody is left to hear of a failure.
	_ = p.Do(ctx, Call{Key: request.GetName(), Timeout: handBackAttempt}, func(ctx context.Context, connection *Connection) error {
		if release.GetGeneration() == 0 {
			lease, err := connection.Acquire(ctx, replay, seats)
			if err != nil {
				return err
			}
			// A seat has a name of its own.
			release.Name = lease.GetName()
			release.Generation = lease.GetGeneration()
		}
		_, err := connection.Leases.Release(ctx, release)
		return err
	})
}
