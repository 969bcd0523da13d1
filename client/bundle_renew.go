package client

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// errNoClaims ends a round whose handles have all ended. Its code is one that is not retried.
var errNoClaims = status.Error(codes.FailedPrecondition, "no tenure is left to renew")

// bundleReply is what the service said to the attempt that succeeded.
type bundleReply struct {
	sent     time.Time
	response *leasedv1.RenewBundleResponse
	// exceptions has the tenures that were not simply renewed.
	exceptions map[Tenure]exception
}

type exception struct {
	lease *leasedv1.Lease
	err   error
}

// renew returns when its last attempt was sent.
func (b *bundle) renew(leases []*Lease) time.Time {
	reply, err := b.send(leases)
	if err != nil {
		// The service may be too old for bundles. If the cause is another, each handle's own renewal finds it.
		for _, l := range leases {
			l.roundEnded(grant{}, errNotCovered)
		}
		return time.Now()
	}
	b.id = reply.response.GetBundle()
	reply.indexExceptions()
	for _, l := range leases {
		l.roundEnded(reply.grantOf(l))
	}
	return reply.sent
}

func (b *bundle) send(leases []*Lease) (bundleReply, error) {
	c := b.client
	id := b.id
	call := renewalCall(id, b.ttl)
	call.OnUnreachable = func(err error) {
		c.telemetry.renewed(err)
		for _, l := range leases {
			l.noteUnreachable(err)
		}
	}
	return endpoints.Overlap(c.open, c.pool, call, func(open context.Context, connection *endpoints.Connection) (bundleReply, error) {
		request := &leasedv1.RenewBundleRequest{Bundle: id, Ttl: durationpb.New(b.ttl), Tenures: stillClaimed(leases)}
		if len(request.GetTenures()) == 0 {
			return bundleReply{}, errNoClaims
		}
		attempt, cancel := context.WithTimeout(open, b.ttl)
		defer cancel()
		sent := time.Now()
		response, err := connection.Leases.RenewBundle(attempt, request)
		return bundleReply{sent: sent, response: response}, err
	})
}

// stillClaimed is asked at each attempt, since a round can last for as long as an outage.
func stillClaimed(leases []*Lease) []*leasedv1.RenewRequest {
	requests := make([]*leasedv1.RenewRequest, 0, len(leases))
	for _, l := range leases {
		if l.cause() == nil {
			requests = append(requests, &leasedv1.RenewRequest{Name: l.name, Generation: l.generation})
			requests = append(requests, l.otherRenewals()...)
		}
	}
	return requests
}

func (r *bundleReply) indexExceptions() {
	r.exceptions = map[Tenure]exception{}
	for _, lease := range r.response.GetLeases() {
		r.exceptions[Tenure{lease.GetName(), lease.GetGeneration()}] = exception{lease: lease}
	}
	for _, tenure := range r.response.GetUnrenewed() {
		r.exceptions[Tenure{tenure.GetName(), tenure.GetGeneration()}] = exception{err: errNotCovered}
	}
	for _, ended := range r.response.GetEnded() {
		lost := wire.NotCurrent(wire.LeaseLost, ended.GetGeneration(), storedReason(ended.GetEndReason()))
		r.exceptions[Tenure{ended.GetName(), ended.GetGeneration()}] = exception{err: translate(lost)}
	}
}

func storedReason(reason leasedv1.EndReason) string {
	if reason == leasedv1.EndReason_END_REASON_UNSPECIFIED {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(reason.String(), "END_REASON_"))
}

// grantOf is what a renewal of the handle's own would have returned.
func (r *bundleReply) grantOf(l *Lease) (grant, error) {
	terms := &leasedv1.Lease{Generation: l.generation, RenewAfter: r.response.GetRenewAfter(), ValidFor: r.response.GetValidFor()}
	renewal := newGrant(terms, r.sent, l.settings)
	var failure error
	for _, tenure := range append([]Tenure{{l.name, l.generation}}, l.also...) {
		found := r.exceptions[tenure]
		if errors.Is(found.err, ErrLost) {
			l.client.telemetry.renewed(found.err)
			return grant{}, l.naming(tenure.Name, found.err)
		}
		if found.err != nil {
			failure = found.err
		}
		renewal.handover = renewal.handover || found.lease.GetHandover() != nil
	}
	if failure == nil {
		l.client.telemetry.renewed(nil)
	}
	return renewal, failure
}

// naming adds the name only where the handle has several.
func (l *Lease) naming(name string, err error) error {
	if len(l.also) == 0 {
		return err
	}
	return naming(name, err)
}
