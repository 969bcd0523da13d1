package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// A contestant is one way to do a workload, with its servers running.
type contestant struct {
	servers processes
	// setUp, if set, comes before each round and is not measured.
	setUp func(context.Context) error
	// round applies load for about this long, and returns once none is in flight.
	round func(ctx context.Context, length time.Duration) (sample, error)
	// verify, if set, compares what is stored with what all rounds have counted.
	verify func(context.Context) error
}

// measure runs one round.
func (c contestant) measure(ctx context.Context, length time.Duration) (sample, error) {
	if c.setUp != nil {
		if err := c.setUp(ctx); err != nil {
			return sample{}, err
		}
	}
	return metered(c.servers, func() (sample, error) { return c.round(ctx, length) })
}

type preparer func(context.Context, *lab) (contestant, error)

type peer struct {
	prepare preparer
	target  target
}

// A contest has leased and its peers take turns at the same work.
type contest struct {
	unit   string
	leased preparer
	peers  []peer
	// fixedRounds, if set, caps the rounds of a workload whose rounds have a length
	// of their own, and drops the warm-up.
	fixedRounds int
	// narrow doubles the rounds of a workload whose margin is near their spread.
	narrow bool
}

func (c contest) withFixedRounds(rounds int) contest {
	c.fixedRounds = rounds
	return c
}

func (c contest) run(ctx context.Context, lab *lab) ([]result, error) {
	if lab.settings.baseline != "" {
		c.peers = []peer{c.baselinePeer()}
	}
	names, preparers := []string{"leased"}, []preparer{c.leased}
	for _, peer := range c.peers {
		names, preparers = append(names, peer.target.Against), append(preparers, peer.prepare)
	}
	contestants := make([]contestant, len(names))
	err := inParallel(len(names), func(index int) (err error) {
		contestants[index], err = preparers[index](ctx, lab)
		return blame("preparing", names[index], err)
	})
	if err != nil {
		return nil, err
	}

	warmUps, rounds := 1, lab.settings.rounds
	if c.fixedRounds > 0 {
		warmUps, rounds = 0, min(rounds, c.fixedRounds)
	} else if c.narrow {
		rounds *= 2
	}
	samples := make([][]sample, len(names))
	for round := range warmUps + rounds {
		// Each round starts with the next contestant, so that none always follows
		// the same one's background work.
		for position := range names {
			index := (round + position) % len(names)
			sample, err := contestants[index].measure(ctx, lab.settings.round)
			if err != nil {
				return nil, blame("running", names[index], err)
			}
			samples[index] = append(samples[index], sample)
		}
	}

	var results []result
	for index, contestant := range contestants {
		if contestant.verify != nil {
			if err := contestant.verify(ctx); err != nil {
				return nil, blame("verifying", names[index], err)
			}
		}
		if index > 0 {
			results = append(results, compare(c.peers[index-1].target.on(lab.members), c.unit, samples[0][warmUps:], samples[index][warmUps:]))
		}
	}
	return results, nil
}

// baselinePeer is leased's own side of the contest, on another build.
func (c contest) baselinePeer() peer {
	prepare := func(ctx context.Context, parent *lab) (contestant, error) {
		other := &lab{settings: parent.settings, dir: parent.dir, members: parent.members, callers: parent.callers}
		other.settings.leased = parent.settings.baseline
		parent.onClose(other.close)
		return c.leased(ctx, other)
	}
	return peer{prepare, target{Against: "baseline", LowerIsBetter: c.peers[0].target.LowerIsBetter}}
}

func blame(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, name, err)
}

// A sample is what one round of one contestant did.
type sample struct {
	elapsed    time.Duration
	operations int
	latencies  []time.Duration
	usage      map[string]usage
}

// A load is a closed loop: each caller makes its next call when the last returns.
type load struct {
	// weight is the number of operations in one call.
	weight int
	call   func(ctx context.Context, caller int) error
	// counted is each caller's successful calls in all rounds, warm-up included.
	counted []int64
}

func newLoad(callers, weight int, call func(ctx context.Context, caller int) error) *load {
	return &load{weight: weight, call: call, counted: make([]int64, callers)}
}

// round lets the calls in flight at the end finish, and counts their time. To
// cancel them would leave writes of unknown outcome, which cannot be verified.
func (l *load) round(ctx context.Context, length time.Duration) (sample, error) {
	latencies := make([][]time.Duration, len(l.counted))
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for caller := range l.counted {
		group.Go(func() error {
			for sent := time.Now(); ; {
				if err := l.call(ctx, caller); err != nil {
					return err
				}
				answered := time.Now()
				latencies[caller] = append(latencies[caller], answered.Sub(sent))
				l.counted[caller]++
				if sent = answered; answered.Sub(start) >= length {
					return nil
				}
			}
		})
	}
	err := group.Wait()
	elapsed := time.Since(start)
	all := slices.Concat(latencies...)
	return sample{elapsed: elapsed, operations: len(all) * l.weight, latencies: all}, err
}

func (l *load) total() (calls int64) {
	for _, count := range l.counted {
		calls += count
	}
	return calls
}

// inParallel calls do with 0 to count-1, at most 256 at a time.
func inParallel(count int, do func(index int) error) error {
	var group errgroup.Group
	group.SetLimit(256)
	for index := range count {
		group.Go(func() error { return do(index) })
	}
	return group.Wait()
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
