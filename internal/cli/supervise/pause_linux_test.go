package supervise_test

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/cli/supervise"
)

// pausing makes the wrapper under test pause for $PAUSE_FOR. While the file $OUTAGE exists,
// each of its deadlines is ahead but within the grace, as that of a late renewal is.
func pausing(command *supervise.Command) {
	command.PauseFor, _ = time.ParseDuration(os.Getenv("PAUSE_FOR"))
	command.OnPause = func(paused bool) { fmt.Printf("paused=%v\n", paused) }
	asked, yield := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(asked, yieldNow)
	go func() {
		<-asked
		close(yield)
		fmt.Println("yielding")
	}()
	command.Yield = yield
	renewed := command.Deadline
	command.Deadline = func() (time.Time, <-chan struct{}) {
		deadline, _ := renewed()
		if _, err := os.Stat(os.Getenv("OUTAGE")); err == nil {
			deadline = time.Now().Add(command.Grace / 2)
		}
		moved := make(chan struct{})
		time.AfterFunc(20*time.Millisecond, func() { close(moved) })
		return deadline, moved
	}
}

type outage struct {
	t    *testing.T
	path string
}

func newOutage(t *testing.T) outage { return outage{t, filepath.Join(t.TempDir(), "outage")} }

func (o outage) begin() {
	if err := os.WriteFile(o.path, nil, 0o600); err != nil {
		o.t.Fatal(err)
	}
}

func (o outage) end() {
	if err := os.Remove(o.path); err != nil {
		o.t.Fatal(err)
	}
}

const (
	// family starts a child in a session of its own, and names every process.
	family  = `setsid sh -c 'echo outsider=$$; exec sleep 100' & echo keeper=$PPID; echo command=$$; `
	sleeper = family + `exec sleep 100`
	// telltale says which signals it gets to act on.
	telltale = `for s in TERM INT HUP CONT USR1; do trap "echo got $s" $s; done; ` + family + `while :; do sleep 0.02; done`
	// yieldNow is a signal that Run does not pass on.
	yieldNow = syscall.SIGXCPU
)

// paused is a command that an outage has suspended.
type paused struct {
	*screen
	outage
	keeper, command, outsider int
}

func startPaused(t *testing.T, pauseFor, script string) paused {
	t.Helper()
	p := paused{outage: newOutage(t)}
	command := wrapper(t, "2m", "1m", "sh", "-c", script)
	command.Env = append(os.Environ(), "PAUSE_FOR="+pauseFor, "OUTAGE="+p.path)
	p.screen = start(t, command)
	p.outsider = p.expectProcess("outsider")
	p.seen = 0
	p.keeper = p.expectProcess("keeper")
	p.command = p.expectProcess("command")
	p.begin()
	p.expect("paused=true")
	p.until("every process to stop", func() bool { return held(p.command) && held(p.outsider) })
	return p
}

// held allows for a shell that waits in vfork for a child that was stopped.
func held(id int) bool { return state(id) == 'T' || state(id) == 'D' || gone(id) }

func TestAPausedCommandContinuesOnlyOnADeadlineBeyondTheGrace(t *testing.T) {
	t.Parallel()
	p := startPaused(t, "1h", telltale)
	// These reach the keeper among many late deadlines.
	p.signal(p.process.Pid, syscall.SIGCONT)
	p.signal(p.keeper, syscall.SIGCONT)
	p.signal(p.process.Pid, syscall.SIGUSR1)
	time.Sleep(300 * time.Millisecond)
	if output := p.String(); strings.Contains(output, "got ") || strings.Contains(output, "paused=false") {
		t.Fatalf("the command ran in doubt:\n%s", output)
	}
	p.end()
	p.expect("got CONT")
	p.until("the outsider to continue", func() bool { return state(p.outsider) == 'S' })
	p.until("the signal that waited", func() bool { return strings.Contains(p.String(), "got USR1") })

	p.begin()
	p.until("a second pause", func() bool { return strings.Count(p.String(), "paused=true") == 2 && held(p.command) })
}

func TestAPausedCommandIsKilledWithoutRunningAgain(t *testing.T) {
	t.Parallel()
	toWrapper := func(number syscall.Signal) func(paused) { return func(p paused) { p.signal(p.process.Pid, number) } }
	for name, test := range map[string]struct {
		pauseFor string
		act      func(paused)
		want     string
	}{
		// The harness dates the pause from 30 s before the outage.
		"the time is up":        {"32s", func(paused) {}, `Status:137 .*Interrupted:true`},
		"the wrapper is frozen": {"32s", toWrapper(syscall.SIGSTOP), ``},
		"the context ends":      {"1h", toWrapper(endContext), `Status:137 .*Interrupted:true`},
		"TERM":                  {"1h", toWrapper(syscall.SIGTERM), `Interrupted:true .*Signal:terminated`},
		"INT":                   {"1h", toWrapper(syscall.SIGINT), `Interrupted:true .*Signal:interrupt`},
		"the wrapper is killed": {"1h", toWrapper(syscall.SIGKILL), ``},
		"the keeper is killed":  {"1h", func(p paused) { p.signal(p.keeper, syscall.SIGKILL) }, `process died`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPaused(t, test.pauseFor, telltale)
			test.act(p)
			p.until("every process to end", func() bool { return gone(p.command) && gone(p.outsider) })
			p.expect(test.want)
			if strings.Contains(p.String(), "got ") {
				t.Errorf("the command ran in doubt:\n%s", p)
			}
		})
	}
}

func TestAPausedCommandThatSomebodyContinuesIsStoppedAgain(t *testing.T) {
	t.Parallel()
	p := startPaused(t, "1h", sleeper)
	p.signal(-p.command, syscall.SIGCONT)
	p.until("the command to stop", func() bool { return state(p.command) == 'T' })
}

func TestAnOrderToYieldWaitsForTheEndOfThePause(t *testing.T) {
	t.Parallel()
	p := startPaused(t, "1h", sleeper)
	p.signal(p.process.Pid, yieldNow)
	p.expect("yielding")
	p.until("the command to stop", func() bool { return state(p.command) == 'T' })
	p.end()
	p.expect(`(?s)paused=false.*Status:143 Interrupted:false`)
}

func TestAFrozenWrapperHasItsCommandPaused(t *testing.T) {
	t.Parallel()
	command := wrapper(t, "61s", "1m", "sh", "-c", `echo command=$$; exec sleep 100`)
	command.Env = append(os.Environ(), "PAUSE_FOR=1h")
	s := start(t, command)
	id := s.expectProcess("command")
	s.signal(s.process.Pid, syscall.SIGSTOP)
	s.until("the command to stop", func() bool { return state(id) == 'T' })
	s.signal(s.process.Pid, syscall.SIGCONT)
	s.until("the command to continue", func() bool { return state(id) == 'S' })
}

func TestTheTerminalCannotContinueAPausedCommand(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	o := newOutage(t)
	s.press(`PAUSE_FOR=1h OUTAGE='` + o.path + `' "$W" wrap 2m 1m ` + reader + "\none\n")
	command := s.expectProcess("reader")
	s.expect("got one")

	// Ctrl-Z does nothing during a pause, and afterwards the command has the terminal again.
	o.begin()
	s.expect("paused=true")
	s.press("\x1a")
	s.expect(`\^Z`)
	time.Sleep(200 * time.Millisecond)
	o.end()
	s.expect("paused=false")
	s.press("two\n")
	s.expect("got two")

	// The CONT of an fg does not outlast the doubt.
	s.press("\x1a")
	s.expect("prompt>")
	o.begin()
	s.press("fg\n")
	s.expect("paused=true")
	s.until("the command to stop", func() bool { return state(command) == 'T' })

	s.press("\x03")
	s.expect(`Status:137 .*Interrupted:true .*Signal:interrupt`)
}
