package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// giveBackTime is how long the leases of a failed acquisition hold up its error.
const giveBackTime = 3 * time.Second

var (
	// errStartAgain means that a lease was lost, or had to be handed over, while a later one was awaited.
	errStartAgain = errors.New("it could not be kept until all the leases were taken")
	// errJoined ends a plain handle whose tenure passes to a joint one.
	errJoined = errors.New("the tenure has passed to a joint handle")
)

// jointAcquisition is one call's way to a joint handle. It takes each lease as a plain one,
// whose own handle keeps it alive until all are there.
type jointAcquisition struct {
	client   *Client
	main     string
	settings *leaseSettings
	started  time.Time
	// status is the latest that was reported, for whichever lease.
	status Status
}

func (c *Client) acquireJoint(ctx context.Context, main string, settings *leaseSettings) (*Lease, error) {
	for _, name := range settings.also {
		c.telemetry.count(name, 1, 0)
		defer c.telemetry.count(name, -1, 0)
	}
	j := &jointAcquisition{client: c, main: main, settings: settings, started: time.Now()}
	for id := settings.requestID; ; id = "" {
		lastRound := j.waitLeft() == 0
		var lease *Lease
		taken, err := j.takeAll(ctx, id)
		if err == nil {
			lease, err = j.join(ctx, taken)
		}
		if err == nil {
			j.report(Leading, nil)
			return lease, nil
		}
		giveBack(ctx, taken, err)
		if lastRound || !errors.Is(err, errStartAgain) {
			return nil, err
		}
	}
}

func (j *jointAcquisition) waitLeft() time.Duration {
	if j.settings.wait == Forever {
		return Forever
	}
	return max(0, j.settings.wait-time.Since(j.started))
}

// takeAll returns the leases that it took, also with an error.
func (j *jointAcquisition) takeAll(ctx context.Context, requestID string) (taken []*Lease, err error) {
	round, interrupt := context.WithCancel(ctx)
	defer interrupt()
	names := append([]string{j.main}, j.settings.also...)
	slices.Sort(names)
	for _, name := range names {
		lease, err := j.client.acquireOne(round, name, j.settingsOf(name, requestID))
		if err != nil && round.Err() != nil && ctx.Err() == nil {
			return taken, firstEnded(taken)
		}
		if err != nil {
			return taken, naming(name, err)
		}
		taken = append(taken, lease)
		// To wait on without this lease, and take it again later, would break the order.
		lease.onStop(func(error) { interrupt() })
	}
	return taken, nil
}

func (j *jointAcquisition) settingsOf(name, requestID string) *leaseSettings {
	s := j.settings
	one := &leaseSettings{
		holder: s.holder, ttl: s.ttl, lockDelay: s.lockDelay, guard: s.guard, sitOutBans: s.sitOutBans,
		wait: j.waitLeft(), requestID: requestID,
	}
	if name == j.main {
		one.value = s.value
		one.jobKey = s.jobKey
		one.slot = s.slot
	}
	if s.onStatus != nil {
		one.onStatus = func(status Status, err error) {
			if status != Leading {
				j.report(status, err)
			}
		}
	}
	return one
}

// report passes on what is news. Each Disabled is, for it has another reason or another lease.
func (j *jointAcquisition) report(status Status, err error) {
	if j.settings.onStatus != nil && (status != j.status || status == Disabled) {
		j.status = status
		j.settings.onStatus(status, err)
	}
}

// firstEnded returns the error for the first of the leases that can no longer be trusted
// or must be handed over, or nil.
func firstEnded(taken []*Lease) error {
	for _, lease := range taken {
		cause := lease.cause()
		if cause == nil && lease.askedToStop() {
			cause = ErrHandover
		}
		if cause != nil {
			return naming(lease.name, fmt.Errorf("%w: %w", errStartAgain, cause))
		}
	}
	return nil
}

// join ends the plain handles without a release, and gives their tenures to one handle.
func (j *jointAcquisition) join(ctx context.Context, taken []*Lease) (*Lease, error) {
	if err := firstEnded(taken); err != nil {
		return nil, err
	}
	joint := j.settings.subject(j.main, nil)
	var main grant
	var others []grant
	for _, lease := range taken {
		lease.mutex.Lock()
		lease.endLocked(errJoined)
		latest := lease.grant
		lease.mutex.Unlock()
		if lease.name == j.main {
			main = latest
		} else {
			others = append(others, latest)
			joint.also = append(joint.also, Tenure{lease.name, lease.generation})
		}
	}
	return j.client.hold(ctx, joint, joinGrants(main, others), j.settings), nil
}

// giveBack releases leases under which no work was done.
func giveBack(ctx context.Context, taken []*Lease, why error) {
	var releases sync.WaitGroup
	for _, lease := range taken {
		lease.Report(&leasedv1.Outcome{Kind: leasedv1.OutcomeKind_OUTCOME_KIND_STOPPED, Error: "the work did not start: " + why.Error()})
		releases.Go(func() { lease.releaseWithin(ctx, giveBackTime) })
	}
	releases.Wait()
}
