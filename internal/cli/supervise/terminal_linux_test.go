package supervise_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/creack/pty"
)

// shell is an interactive shell on a terminal, in which $W is the wrapper.
type shell struct {
	*screen
	keyboard *os.File
}

func startShell(t *testing.T) shell {
	t.Helper()
	command := exec.Command("sh", "-i")
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "PS1=prompt>", "W=" + wrapper(t, "", "").Path}
	terminal, err := pty.Start(command)
	if err != nil {
		t.Fatal(err)
	}
	s := shell{follow(t, command, terminal), terminal}
	s.expect("prompt>")
	return s
}

func (s shell) press(keys string) {
	s.t.Helper()
	if _, err := s.keyboard.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
}

const reader = `sh -c 'echo reader=$$; while read line; do echo "got $line"; done'`

func TestTheCommandReadsTheTerminalAndObeysItsKeys(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"alone":         `"$W" wrap 1m 1s ` + reader,
		"in a pipeline": `"$W" wrap 1m 1s ` + reader + ` | cat`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startShell(t)
			s.press(line + "\none\n")
			s.expect("got one")
			s.press("\x1a")
			s.expect("prompt>")
			s.press("echo shell $((1+1))\n")
			s.expect("shell 2")
			s.press("fg\ntwo\n")
			s.expect("got two")
			s.press("\x03")
			s.expect(`Status:130 Interrupted:false`)
		})
	}
}

func TestAScriptGetsTheTerminalBack(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`sh -c '"$W" wrap 1m 1s sed -n "s/^/first /p;q"; read line; echo "second $line"'` + "\none\n")
	s.expect(`(?s)first one.*Status:0`)
	s.press("two\n")
	s.expect("second two")
}

func TestSuspendingAPipelineSuspendsACommandThatLacksTheTerminal(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`"$W" wrap 1m 1s sh -c 'echo sleeper=$$; exec sleep 100' | cat` + "\n")
	sleeper := s.expectProcess("sleeper")
	s.press("\x1a")
	s.expect("prompt>")
	if got := state(sleeper); got != 'T' {
		t.Errorf("the command is in state %c, not stopped", got)
	}
	s.press("fg\n")
	s.until("the command to continue", func() bool { return state(sleeper) != 'T' })
	s.press("\x03")
	s.until("the command to end", func() bool { return gone(sleeper) })
}

func TestASuspendedCommandEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`"$W" wrap 2s 500ms ` + reader + "\n")
	command := s.expectProcess("reader")
	s.press("\x1a")
	s.expect("prompt>")
	s.until("the command to end", func() bool { return gone(command) })
	s.press("fg\n")
	s.expect(`Interrupted:true`)
}

func TestTheSuspendKeyDoesNothingWithNoShellToResume(t *testing.T) {
	t.Parallel()
	command := wrapper(t, "1m", "1s", "sh", "-c", reader)
	terminal, err := pty.Start(command)
	if err != nil {
		t.Fatal(err)
	}
	s := shell{follow(t, command, terminal), terminal}
	s.expectProcess("reader")
	s.press("\x1a")
	s.expect(`\^Z`)
	s.press("one\n")
	s.expect("got one")
}
