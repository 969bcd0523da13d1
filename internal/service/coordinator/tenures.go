package coordinator

import (
	"cmp"
	"context"
	"sync"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// Lost is a tenure that a commit has shown not to be current.
type Lost struct {
	store.TenureID
	Refusal *lease.Refusal
}

// Check returns the first of the tenures that is not current, or nil. Its errors are those of Do.
func (c *Coordinator) Check(ctx context.Context, tenures []store.TenureID) (*Lost, error) {
	return c.doEach(ctx, tenures, func(generation int64) lease.Command { return lease.Check{Generation: generation} })
}

// OpenFences is a Check that also opens the fence of each current tenure.
func (c *Coordinator) OpenFences(ctx context.Context, tenures []store.TenureID) (*Lost, error) {
	return c.doEach(ctx, tenures, func(generation int64) lease.Command { return lease.OpenFence{Generation: generation} })
}

// doEach sends the commands together, so that they can share a commit.
func (c *Coordinator) doEach(ctx context.Context, tenures []store.TenureID, rule func(generation int64) lease.Command) (*Lost, error) {
	outcomes := make([]lease.Outcome, len(tenures))
	failures := make([]error, len(tenures))
	var running sync.WaitGroup
	for i, tenure := range tenures {
		running.Go(func() { outcomes[i], failures[i] = c.Do(ctx, tenure.Name, rule(tenure.Generation)) })
	}
	running.Wait()
	for i, tenure := range tenures {
		if failures[i] == nil && outcomes[i].Refusal != nil {
			return &Lost{TenureID: tenure, Refusal: outcomes[i].Refusal}, nil
		}
	}
	return nil, cmp.Or(failures...)
}
