package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

func (s *service) Acquire(ctx context.Context, request *leasedv1.AcquireRequest) (*leasedv1.AcquireResponse, error) {
	granted, err := s.acquire(ctx, request, terms{keepSlot: s.keepsJobs()})
	if err != nil {
		return nil, err
	}
	return &leasedv1.AcquireResponse{Lease: granted}, nil
}

// terms are what the calls that wrap an AcquireRequest add to it.
type terms struct {
	keepSlot bool
	seats    int32
	limits   *lease.Limits
}

func (s *service) acquire(ctx context.Context, request *leasedv1.AcquireRequest, added terms) (*leasedv1.Lease, error) {
	slot, slotErr := parseSlot(request)
	ttl, ttlErr := duration("ttl", request.GetTtl(), wire.DefaultTTL, wire.MinTTL, wire.MaxTTL)
	wait, waitErr := duration("wait", request.GetWait(), 0, 0, math.MaxInt64)
	delay, delayErr := duration("lock_delay", request.GetLockDelay(), 0, 0, wire.MaxLockDelay)
	if err := cmp.Or(
		wire.CheckName(request.GetName()), wire.CheckLabel("holder", request.GetHolder()), ttlErr, waitErr,
		wire.CheckLabel("request_id", request.GetRequestId()), wire.CheckValue(request.GetValue()), delayErr,
		wire.CheckLabel("job_key", request.GetJobKey()), checkNonce(request), slotErr,
	); err != nil {
		return nil, err
	}
	caller := access.FromContext(ctx)
	acquire := lease.Acquire{
		Key:    lease.RequestKey(request.GetRequestId(), request.GetNonce()),
		Holder: request.GetHolder(), Value: request.GetValue(), JobKey: request.GetJobKey(),
		Principal: caller.Principal, Peer: caller.Peer, TTL: ttl, LockDelay: delay, Seats: added.seats, Limits: added.limits,
	}
	if added.keepSlot {
		acquire.Slot = slot
	}
	if acquire.Key != "" {
		acquire.Digest = acquireDigest(&acquire)
	}
	if acquire.Holder == "" {
		acquire.Holder, _, _ = net.SplitHostPort(caller.Peer)
	}
	outcome, err := refused(s.leases.Acquire(ctx, request.GetName(), acquire, wait))
	if err != nil {
		return nil, err
	}
	if added.seats > 0 {
		return leaseMessage(lease.SeatName(request.GetName(), outcome.Tenure.Seat), &outcome.Tenure), nil
	}
	return leaseMessage(request.GetName(), &outcome.Tenure), nil
}

func checkNonce(request *leasedv1.AcquireRequest) error {
	if request.GetNonce() != "" && request.GetRequestId() == "" {
		return wire.InvalidField("nonce", "needs a request_id")
	}
	return wire.CheckLabel("nonce", request.GetNonce())
}

// acquireDigest covers what a retry must repeat. It is stored, so it must not
// change between releases. It leaves out the slot, which an older instance would not see. The
// labels hold no zero byte.
func acquireDigest(request *lease.Acquire) []byte {
	const digestBytes = 16
	fields := binary.BigEndian.AppendUint64(append(make([]byte, 0, 128), "acquire"...), uint64(request.TTL))
	fields = binary.BigEndian.AppendUint64(fields, uint64(request.LockDelay))
	for _, text := range []string{request.Holder, request.JobKey, request.Value} {
		fields = append(append(fields, 0), text...)
	}
	if request.Seats > 0 {
		// No text has the byte 0xff.
		fields = binary.BigEndian.AppendUint32(append(fields, 0xff), uint32(request.Seats))
	}
	if limits := request.Limits; limits != nil {
		// Nor has any the byte 0xfe.
		fields = binary.BigEndian.AppendUint64(append(fields, 0xfe), uint64(limits.AtLeast))
		fields = binary.BigEndian.AppendUint64(fields, uint64(limits.AtMost))
	}
	sum := sha256.Sum256(fields)
	return sum[:digestBytes]
}

func (s *service) Renew(ctx context.Context, request *leasedv1.RenewRequest) (*leasedv1.RenewResponse, error) {
	if err := cmp.Or(checkTenure(request), wire.CheckValue(request.GetValue())); err != nil {
		return nil, err
	}
	outcome, err := refused(s.leases.Do(ctx, request.GetName(), lease.Renew{Generation: request.GetGeneration(), Value: request.Value}))
	if err != nil {
		return nil, err
	}
	return &leasedv1.RenewResponse{Lease: leaseMessage(request.GetName(), &outcome.Tenure)}, nil
}

func (s *service) Release(ctx context.Context, request *leasedv1.ReleaseRequest) (*leasedv1.ReleaseResponse, error) {
	report, err := parseOutcome(request.GetOutcome())
	if err = cmp.Or(checkTenure(request), err); err != nil {
		return nil, err
	}
	release := lease.Release{Generation: request.GetGeneration(), CompleteJob: request.GetCompleteJob(), By: actor(ctx)}
	if s.keepsJobs() {
		release.Report = report
	}
	outcome, err := refused(s.leases.Do(ctx, request.GetName(), release))
	if err != nil {
		return nil, err
	}
	return &leasedv1.ReleaseResponse{Outcome: releaseOutcome(&outcome), EndReason: endReason(outcome.EndReason)}, nil
}

func (s *service) Check(ctx context.Context, request *leasedv1.CheckRequest) (*leasedv1.CheckResponse, error) {
	if err := checkTenure(request); err != nil {
		return nil, err
	}
	outcome, err := s.leases.Do(ctx, request.GetName(), lease.Check{Generation: request.GetGeneration()})
	if err != nil {
		return nil, err
	}
	if outcome.Refusal != nil {
		return &leasedv1.CheckResponse{EndReason: endReason(outcome.Refusal.EndReason)}, nil
	}
	return &leasedv1.CheckResponse{Current: true}, nil
}

func checkTenure(request interface {
	GetName() string
	GetGeneration() int64
}) error {
	return cmp.Or(wire.CheckName(request.GetName()), wire.CheckGeneration(request.GetGeneration()))
}

// actor names the caller in the history.
func actor(ctx context.Context) string {
	caller := access.FromContext(ctx)
	return cmp.Or(caller.Principal, caller.Peer)
}
