package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// JointWrite needs no stored format 2. It stores only what a FencedWrite does, and an
// older instance's end of any of its tenures deletes the part of the fence that it locks.
func (s *service) JointWrite(ctx context.Context, request *leasedv1.JointWriteRequest) (*leasedv1.JointWriteResponse, error) {
	also, err := otherTenures(request.GetWrite().GetName(), request.GetAlso())
	if err != nil {
		return nil, err
	}
	response, err := s.write(ctx, request.GetWrite(), also)
	if err != nil {
		return nil, err
	}
	return &leasedv1.JointWriteResponse{Results: response.GetResults()}, nil
}

func (s *service) JointURI(ctx context.Context, request *leasedv1.JointURIRequest) (*leasedv1.JointURIResponse, error) {
	also, err := otherTenures(request.GetUri().GetName(), request.GetAlso())
	if err != nil {
		return nil, err
	}
	uri, err := s.uri(ctx, request.GetUri(), also)
	if err != nil {
		return nil, err
	}
	return &leasedv1.JointURIResponse{Uri: uri}, nil
}

// otherTenures vets a request's `also`, and sorts it so that nothing depends on the order sent.
func otherTenures(own string, sent []*leasedv1.TenureID) ([]store.TenureID, error) {
	if len(sent) == 0 || len(sent) >= wire.MaxJointLeases {
		return nil, wire.InvalidField("also", "must have from 1 to %d tenures, not %d", wire.MaxJointLeases-1, len(sent))
	}
	also := make([]store.TenureID, len(sent))
	seen := map[string]bool{own: true}
	for i, tenure := range sent {
		field := fmt.Sprintf("also[%d].", i)
		name := tenure.GetName()
		if err := wire.CheckLabel(field+"name", name); err != nil {
			return nil, err
		}
		switch {
		case name == "":
			return nil, wire.InvalidField(field+"name", "is required")
		case seen[name]:
			return nil, wire.InvalidField(field+"name", "repeats the lease %q", name)
		case tenure.GetGeneration() <= 0:
			return nil, wire.InvalidField(field+"generation", "must be a positive number from Acquire, not %d", tenure.GetGeneration())
		}
		seen[name] = true
		also[i] = store.TenureID{Name: name, Generation: tenure.GetGeneration()}
	}
	slices.SortFunc(also, func(a, b store.TenureID) int { return cmp.Compare(a.Name, b.Name) })
	return also, nil
}
