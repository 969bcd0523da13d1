package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// memoryInterval catches the peaks of a Go heap and costs the contestants little.
const memoryInterval = 200 * time.Millisecond

// callersProgram is the benchmark's own process, in which every client runs.
const callersProgram = "callers"

// processes lists process ids by program: "leased", "mongod" or "etcd".
type processes map[string][]int

// usage is what all the processes of one program took.
type usage struct {
	cpuSeconds float64
	peakBytes  uint64
}

// metered runs work, and adds to its sample what the servers and callers took.
func metered(servers processes, work func() (sample, error)) (sample, error) {
	all := processes{callersProgram: {os.Getpid()}}
	maps.Copy(all, servers)
	before, err := all.read()
	if err != nil {
		return sample{}, err
	}
	var measured sample
	done := make(chan error, 1)
	go func() {
		var err error
		measured, err = work()
		done <- err
	}()

	used := map[string]usage{}
	for finished := false; !finished; {
		select {
		case err = <-done:
			finished = true
		case <-time.After(memoryInterval):
		}
		now, readErr := all.read()
		for program, current := range now {
			used[program] = usage{current.cpuSeconds - before[program].cpuSeconds, max(current.peakBytes, used[program].peakBytes)}
		}
		if finished {
			err = errors.Join(err, readErr)
		}
	}
	measured.usage = used
	return measured, err
}

// meteredPause measures what the servers take while the benchmark only waits.
func meteredPause(ctx context.Context, servers processes, length time.Duration) (sample, error) {
	return metered(servers, func() (sample, error) { return sample{elapsed: length}, pause(ctx, length) })
}

// read returns each program's CPU time since it started, and its resident memory now.
func (p processes) read() (map[string]usage, error) {
	totals := map[string]usage{}
	for program, ids := range p {
		for _, id := range ids {
			running := process.Process{Pid: int32(id)}
			times, timesErr := running.Times()
			memory, memoryErr := running.MemoryInfo()
			if err := errors.Join(timesErr, memoryErr); err != nil {
				return nil, fmt.Errorf("%s may have stopped: %w", program, err)
			}
			total := totals[program]
			totals[program] = usage{total.cpuSeconds + times.User + times.System, total.peakBytes + memory.RSS}
		}
	}
	return totals, nil
}
