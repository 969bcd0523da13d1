// Package scheduler runs simulated processes on one thread and one simulated clock.
//
// Only one thing runs at a time, and it runs until it waits. What is due at the same
// moment runs in the order in which it was asked for, so a run always repeats itself.
// Code that waits in any other way, as for a channel or a mutex, stops the whole run.
package scheduler

import (
	"container/heap"
	"fmt"
	"iter"
	"runtime/debug"
	"time"
)

// Scheduler is the true time, and all that is due later.
type Scheduler struct {
	now    time.Duration
	events events
	count  uint64

	current *task
	// idle are the tasks that can take new work, which spares growing a stack for each.
	tasks, idle []*task
}

// event is something to do at a time.
type event struct {
	at    time.Duration
	order uint64
	// index is its place in the heap, or -1.
	index int
	// process, if set, must be running.
	process *Process
	work    func()
}

// Now is the true time since the start.
func (s *Scheduler) Now() time.Duration { return s.now }

// After does some work, which must not wait, whatever becomes of any process.
func (s *Scheduler) After(delay time.Duration, work func()) {
	s.set(&event{work: work}, delay)
}

func (s *Scheduler) set(due *event, delay time.Duration) {
	s.count++
	due.at = s.now + max(delay, 0)
	due.order = s.count
	heap.Push(&s.events, due)
}

// stop reports whether the event was still to come.
func (s *Scheduler) stop(due *event) bool {
	if due.index < 0 {
		return false
	}
	heap.Remove(&s.events, due.index)
	return true
}

// Run runs main in a process with a true clock. When main returns, it ends every other task.
func (s *Scheduler) Run(main func(*Process)) {
	defer func() {
		for _, t := range s.tasks {
			t.stop()
		}
	}()
	finished := false
	process := s.Start(1, 0)
	process.Go(func() {
		main(process)
		finished = true
	})
	for !finished {
		due := heap.Pop(&s.events).(*event)
		s.now = due.at
		switch p := due.process; {
		case p == nil || p.state == running:
			due.work()
		case p.state == frozen:
			p.overdue = append(p.overdue, due)
		}
	}
}

// task is a coroutine.
type task struct {
	work  func()
	yield func(struct{}) bool
	stop  func()
	// wake resumes it.
	wake event
}

// ended unwinds a task that was waiting when the run ended.
type ended struct{}

func (s *Scheduler) idleTask() *task {
	if last := len(s.idle) - 1; last >= 0 {
		t := s.idle[last]
		s.idle = s.idle[:last]
		return t
	}
	t := &task{}
	resume, stop := iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (ended{}) {
				panic(withStack(cause))
			}
		}()
		t.yield = yield
		for {
			t.work()
			s.idle = append(s.idle, t)
			t.pause()
		}
	})
	t.stop = stop
	t.wake.work = func() {
		s.current = t
		resume()
		s.current = nil
	}
	s.tasks = append(s.tasks, t)
	return t
}

// withStack keeps the place of a panic, which leaving its coroutine would lose.
func withStack(cause any) string { return fmt.Sprintf("%v\n%s", cause, debug.Stack()) }

func (t *task) pause() {
	if !t.yield(struct{}{}) {
		panic(ended{})
	}
}

type events []*event

func (e events) Len() int { return len(e) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

func (e events) Swap(i, j int) {
	e[i], e[j] = e[j], e[i]
	e[i].index = i
	e[j].index = j
}

func (e *events) Push(added any) {
	due := added.(*event)
	due.index = len(*e)
	*e = append(*e, due)
}

func (e *events) Pop() any {
	last := len(*e) - 1
	due := (*e)[last]
	due.index = -1
	*e = (*e)[:last]
	return due
}
