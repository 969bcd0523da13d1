package supervise_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// workerScript writes a script that starts a worker without exec. The worker says
// which signals it gets, and after the first it cleans up for a second, which is
// longer than leftovers are given in these tests.
func workerScript(t *testing.T, then string) string {
	t.Helper()
	const worker = `trap "echo got TERM; told=1" TERM; trap "echo got INT; told=1" INT; echo keeper=$0; echo worker=$$; ` +
		`until [ "$told" ]; do sleep 0.05; done 2>&-; sleep 1; echo cleaned up`
	path := filepath.Join(t.TempDir(), "job.sh")
	if err := os.WriteFile(path, []byte(`sh -c '`+worker+`' $PPID `+then+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAWorkerGetsOneSignalAndAllTheTimeThatItNeeds(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		then   string
		signal syscall.Signal
		want   string
	}{
		"TERM":                   {"; true", syscall.SIGTERM, "TERM"},
		"INT":                    {"; true", syscall.SIGINT, "INT"},
		"TERM in the background": {"& wait", syscall.SIGTERM, "TERM"},
		// A shell has its background work ignore INT.
		"INT in the background": {"& wait", syscall.SIGINT, "TERM"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, wrapper(t, "1m", "100ms", "sh", workerScript(t, test.then)))
			s.expectProcess("worker")
			s.signal(s.process.Pid, test.signal)
			s.expect(`result=.*\n`)
			if output := s.String(); strings.Count(output, "got ") != 1 || !strings.Contains(output, "got "+test.want) ||
				!strings.Contains(output, "cleaned up") || !strings.Contains(output, "Interrupted:false Leftovers:false") {
				t.Errorf("want one %s and a whole clean-up, got:\n%s", test.want, output)
			}
		})
	}
}

func TestTheInterruptKeyCountsAsASignal(t *testing.T) {
	t.Parallel()
	s := startShell(t)
	s.press(`"$W" wrap 1m 100ms sh ` + workerScript(t, "; true") + "\n")
	keeper, worker := s.expectProcess("keeper"), s.expectProcess("worker")
	s.until("the keeper to listen", func() bool {
		own, _ := syscall.Getpgid(keeper)
		workers, _ := syscall.Getpgid(worker)
		return own == workers
	})
	s.press("\x03")
	s.expect(`(?s)got INT.*cleaned up.*Leftovers:false Signal:interrupt`)
}

func TestAGroupThatOutlivesItsSignalStillEndsWithTheContext(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1m", "100ms", "sh", "-c", stubborn+`wait`))
	grandchild := s.expectProcess("stubborn")
	s.signal(s.process.Pid, syscall.SIGTERM)
	s.expect("outlived")
	s.signal(s.process.Pid, endContext)
	s.expect(`Status:143 Interrupted:true`)
	if !gone(grandchild) {
		t.Error("Run returned while the grandchild lived")
	}
}

func TestAProcessOutsideTheGroupIsALeftoverAfterASignal(t *testing.T) {
	t.Parallel()
	s := start(t, wrapper(t, "1m", "100ms", "sh", "-c", daemon+`sleep 100`))
	s.expectProcess("daemon")
	s.signal(s.process.Pid, syscall.SIGTERM)
	s.expect(`Status:143 Interrupted:false Leftovers:true`)
}
