package supervise_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/cli/supervise"
)

func TestMain(m *testing.M) {
	supervise.Init()
	if len(os.Args) > 1 && os.Args[1] == "wrap" {
		wrap(os.Args[2], os.Args[3], os.Args[4:])
		return
	}
	// Catching these keeps the tests' children from inheriting nohup or a shell's &.
	for _, inherited := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	m.Run()
}

// endContext is a signal that Run does not pass on.
const endContext = syscall.SIGVTALRM

// wrap is the wrapper under test. Its deadline stays a validity ahead of the
// present, as that of a renewed lease does, and endContext ends its context.
func wrap(validity, grace string, arguments []string) {
	ahead, _ := time.ParseDuration(validity)
	command := supervise.Command{Arguments: arguments, Signals: supervise.CatchSignals()}
	command.Grace, _ = time.ParseDuration(grace)
	command.Deadline = func() (time.Time, <-chan struct{}) {
		moved := make(chan struct{})
		time.AfterFunc(ahead/10, func() { close(moved) })
		return time.Now().Add(ahead), moved
	}
	command.OnOutlived = func() { fmt.Println("outlived") }
	if os.Getenv("PAUSE_FOR") != "" {
		pausing(&command)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endContext)
	defer stop()
	result, err := supervise.Run(ctx, command)
	// The fields are named one by one, so that a new one does not break the tests' patterns.
	fmt.Printf("result={Status:%d Interrupted:%v Leftovers:%v Signal:%v} error=%v\n", result.Status, result.Interrupted, result.Leftovers, result.Signal, err)
}

func wrapper(t *testing.T, validity, grace string, arguments ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command(self, append([]string{"wrap", validity, grace}, arguments...)...)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return command
}

// screen collects what a process prints.
type screen struct {
	t       *testing.T
	process *os.Process
	mutex   sync.Mutex
	text    strings.Builder
	seen    int
}

func start(t *testing.T, command *exec.Cmd) *screen {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	command.Stdout, command.Stderr = writer, writer
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	_ = writer.Close()
	return follow(t, command, reader)
}

func follow(t *testing.T, command *exec.Cmd, output io.ReadCloser) *screen {
	s := &screen{t: t, process: command.Process}
	go func() { _, _ = io.Copy(s, output) }()
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		_ = output.Close()
	})
	return s
}

func (s *screen) Write(data []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.Write(data)
}

func (s *screen) String() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.String()
}

// expect waits for a pattern after the previous match, and returns its last group.
func (s *screen) expect(pattern string) string {
	s.t.Helper()
	expression := regexp.MustCompile(pattern)
	var match []int
	s.until(pattern, func() bool {
		match = expression.FindStringSubmatchIndex(s.String()[s.seen:])
		return match != nil
	})
	found := s.String()[s.seen:][match[len(match)-2]:match[len(match)-1]]
	s.seen += match[1]
	return found
}

// expectProcess waits for a line "label=PID".
func (s *screen) expectProcess(label string) int {
	s.t.Helper()
	id, _ := strconv.Atoi(s.expect(label + `=(\d+)\s`))
	return id
}

func (s *screen) until(what string, condition func() bool) {
	s.t.Helper()
	for limit := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			s.t.Fatalf("waited in vain for %s; the output was:\n%s", what, s)
		}
	}
}

func (s *screen) signal(id int, number syscall.Signal) {
	s.t.Helper()
	if err := syscall.Kill(id, number); err != nil {
		s.t.Fatal(err)
	}
}

// state is a process's state letter, or X if there is no such process.
func state(id int) byte {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id))
	if err != nil {
		return 'X'
	}
	return stat[strings.LastIndexByte(string(stat), ')')+2]
}

func gone(id int) bool { return state(id) == 'X' || state(id) == 'Z' }
