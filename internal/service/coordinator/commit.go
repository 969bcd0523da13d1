package coordinator

import (
	"maps"
	"time"

	"github.com/leasedhq/leased/internal/core/instance"
	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/service/writer"
	"github.com/leasedhq/leased/internal/store"
)

// commitCommands runs one group of lease commands as one transaction.
func (c *Coordinator) commitCommands(group *instance.CommandGroup) {
	start := c.runtime.Now()
	done := instance.CommandsDone{Group: group}
	done.Err = c.store.Transact(c.life, store.AttemptTimeout, func(t store.Transaction) error {
		err := c.planAndSave(t, group)
		done.Took = c.runtime.Now().Sub(start)
		return err
	})
	// After the step the group may be running again.
	changes := group.Changes
	c.step(done, c.report("leases", group.Isolated, group.Commands, start, done.Err))
	if done.Err == nil {
		for _, change := range changes {
			c.telemetry.Change(change)
		}
	}
}

func (c *Coordinator) planAndSave(t store.Transaction, group *instance.CommandGroup) error {
	for {
		c.step(instance.Plan{Group: group}, nil)
		if group.Changes != nil {
			return t.Save(group.Changes)
		}
		states, err := t.ReadLeases(group.NeededLeases)
		if err != nil {
			return err
		}
		maps.Copy(group.Leases, states)
		if err := t.ReadFacts(group.NeededFacts, group.Facts); err != nil {
			return err
		}
	}
}

func (c *Coordinator) commitWrites(group *instance.WriteGroup) {
	start := c.runtime.Now()
	done := writer.Commit(c.life, c.store, c.runtime.Now, group)
	c.step(done, c.report("writes", group.Isolated, len(group.Writes), start, done.Err))
}

// report measures a transaction, and returns it for its callers' traces.
func (c *Coordinator) report(lane string, isolated bool, requests int, start time.Time, err error) *telemetry.Transaction {
	transaction := telemetry.Transaction{Lane: lane, Requests: requests, Start: start, End: c.runtime.Now()}
	if isolated {
		transaction.Lane += "-side"
	}
	failure := store.Classify(err)
	switch {
	case err == nil:
		transaction.Outcome = telemetry.Committed
	case failure == store.Unknown, failure == store.Timeout && lane == "leases":
		transaction.Outcome = telemetry.Failed
		_ = c.telemetry.StoreFailed(err) // A timed command has no caller to log it.
	default:
		transaction.Outcome = telemetry.Retried
	}
	c.telemetry.Transaction(transaction)
	return &transaction
}
