package instance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

const writeTime = 5 * time.Second

// script plays the driver and the store for one machine, named "here". It writes the
// effects down, and want compares them.
type script struct {
	t       *testing.T
	machine *Machine
	now     time.Time
	due     time.Time
	stored  map[string]lease.State
	stamps  int64
	log     []string

	commands []*CommandGroup
	writes   []*WriteGroup
	// beating are the instances whose heartbeats come, each second.
	beating       []string
	nextHeartbeat time.Time
	elections     int64
}

func newScript(t *testing.T) *script {
	s := &script{t: t, now: time.Unix(1000, 0), stored: map[string]lease.State{}, beating: []string{"here"}, elections: 1}
	s.machine = New(Config{Instance: "here", WriteTime: writeTime, Random: rand.New(rand.NewPCG(1, 1))})
	s.nextHeartbeat = s.now
	s.due = s.now
	s.wait(0)
	return s
}

func (s *script) step(input Input) {
	effects := s.machine.Step(s.now, input)
	s.due = effects.Deadline
	for _, answer := range effects.Answers {
		s.note("%v: %s", answer.Caller, describe(answer))
	}
	for _, ending := range effects.Unblock {
		s.note("unblock %q", ending)
	}
	for _, g := range effects.CommandGroups {
		var shares []string
		for _, share := range g.shares {
			var rules []string
			for _, c := range share.commands {
				_, rule, _ := strings.Cut(fmt.Sprintf("%T", c.Rule), ".")
				rules = append(rules, rule)
			}
			shares = append(shares, share.entry.name+" "+strings.Join(rules, "+"))
		}
		s.note("%s %s", lane(g.Isolated), strings.Join(shares, ", "))
		s.commands = append(s.commands, g)
	}
	for _, g := range effects.WriteGroups {
		var callers []string
		for _, w := range g.Writes {
			callers = append(callers, fmt.Sprint(w.Caller, map[bool]string{true: "(refusal)"}[w.Refusal != nil]))
		}
		s.note("%s %s", lane(g.Isolated), strings.Join(callers, ", "))
		s.writes = append(s.writes, g)
	}
}

func lane(isolated bool) string { return map[bool]string{false: "shared", true: "isolated"}[isolated] }

func describe(answer Answer) string {
	switch {
	case answer.Err != nil:
		return answer.Err.Error()
	case answer.Outcome.Refusal != nil:
		return string(answer.Outcome.Refusal.Cause)
	case answer.Outcome.Tenure.Generation != 0:
		return fmt.Sprint("generation ", answer.Outcome.Tenure.Generation)
	default:
		return "done"
	}
}

func (s *script) note(format string, arguments ...any) {
	s.log = append(s.log, fmt.Sprintf(format, arguments...))
}

// want expects the effects since it was last called.
func (s *script) want(effects ...string) {
	s.t.Helper()
	if !slices.Equal(s.log, effects) {
		s.t.Fatalf("got %q, want %q", s.log, effects)
	}
	s.log = nil
}

// wait ticks whenever the machine asks, and delivers the heartbeats.
func (s *script) wait(duration time.Duration) {
	for end := s.now.Add(duration); ; {
		switch {
		case !s.nextHeartbeat.After(s.due) && !s.nextHeartbeat.After(end):
			s.now = s.nextHeartbeat
			s.nextHeartbeat = s.now.Add(store.HeartbeatInterval)
			s.deliverHeartbeats()
		case !s.due.After(end):
			s.now = later(s.now, s.due)
			s.step(Tick{Elections: s.elections})
		default:
			s.now = end
			return
		}
	}
}

func (s *script) deliverHeartbeats() {
	for _, name := range s.beating {
		notice := &store.Notice{Kind: store.PeerHeartbeat, Instance: name, Time: store.Time(s.now.Unix())}
		if name == "here" {
			notice.Kind = store.OwnHeartbeat
		}
		s.step(Notice{notice})
	}
}

func (s *script) call(caller, name string, rule lease.Command) *Command {
	c := &Command{Name: name, Rule: rule, Caller: caller}
	s.step(c)
	return c
}

func (s *script) acquire(caller, name string, ttl, wait time.Duration) *Command {
	c := &Command{Name: name, Rule: &lease.Acquire{Key: caller, Holder: caller, TTL: ttl}, Wait: wait, Caller: caller}
	s.step(c)
	return c
}

func (s *script) state(name string) lease.State {
	if state, found := s.stored[name]; found {
		return state
	}
	return lease.Unused(name, 0)
}

// plan takes the oldest group of commands as far as its changes.
func (s *script) plan() *CommandGroup {
	s.t.Helper()
	if len(s.commands) == 0 {
		s.t.Fatalf("no commands are running, after %q", s.log)
	}
	g := s.commands[0]
	s.commands = s.commands[1:]
	for s.step(Plan{g}); g.Changes == nil; s.step(Plan{g}) {
		for _, name := range g.NeededLeases {
			g.Leases[name] = s.state(name)
		}
		for name, needs := range g.NeededFacts {
			g.Facts[name] = g.Facts[name].Sought(needs)
		}
	}
	return g
}

// commit stores the oldest group of commands, unless it rests on a stale state.
func (s *script) commit() {
	s.t.Helper()
	g := s.plan()
	for _, change := range g.Changes {
		if change.Before.Stamp != s.state(change.State.Name).Stamp || change.Before.Renewals != s.state(change.State.Name).Renewals {
			s.step(CommandsDone{Group: g, Err: failure(store.Stale)})
			return
		}
	}
	for _, change := range g.Changes {
		s.save(change)
	}
	s.step(CommandsDone{Group: g})
}

func (s *script) save(change *lease.Change) {
	if change.Revised && !change.EndsBundle() {
		s.stamps++
		change.State.Stamp = s.stamps
	}
	s.stored[change.State.Name] = change.State
	if change.EndsBundle() {
		delete(s.stored, change.State.Name)
	}
}

func (s *script) abort(why store.Failure) {
	s.t.Helper()
	s.step(CommandsDone{Group: s.plan(), Err: failure(why)})
}

func failure(why store.Failure) error { return &store.Error{Failure: why, Cause: errors.New("failed")} }

// elsewhere commits through another instance, and returns how to deliver its notice.
func (s *script) elsewhere(name string, rules ...lease.Command) (deliver func()) {
	change := lease.Begin(s.state(name), lease.Setting{Now: s.now})
	for _, rule := range rules {
		change.Apply(rule)
	}
	s.save(change)
	return func() { s.step(Notice{&store.Notice{Kind: store.Revised, State: change.State}}) }
}

// hold grants generation 1 of a name, and perhaps opens its fence.
func (s *script) hold(name string, ttl time.Duration, fenced bool) {
	s.acquire("holder", name, ttl, 0)
	s.commit()
	if fenced {
		s.call("holder", name, lease.OpenFence{Generation: 1})
		s.commit()
	}
	s.log = nil
}

func (s *script) write(caller, name, requestID string) *Write {
	w := &Write{Write: store.Write{Name: name, Generation: 1}, RequestID: requestID, Caller: caller}
	s.step(w)
	return w
}

// finishWrites ends the oldest group of writes. Verdicts default to committing what each asks for.
func (s *script) finishWrites(err error, verdicts ...Verdict) {
	s.t.Helper()
	if len(s.writes) == 0 {
		s.t.Fatalf("no writes are running, after %q", s.log)
	}
	g := s.writes[0]
	s.writes = s.writes[1:]
	for _, w := range g.Writes[len(verdicts):] {
		verdicts = append(verdicts, Verdict{Refusal: w.Refusal})
	}
	s.step(WritesDone{Group: g, Err: err, Verdicts: verdicts, Elections: s.elections})
}
