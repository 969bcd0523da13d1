//go:build conformance

package conformance

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/sdk/conformance/internal/protocol"
)

type (
	command = protocol.Command
	event   = protocol.Event
)

// worker is one client's process.
type worker struct {
	*testbed.Process
	t     *testing.T
	input *json.Encoder

	mutex      sync.Mutex
	calls      map[string]*call
	transcript []string
}

// call is a command and the events that have come for it.
type call struct {
	command
	worker *worker
	events chan arrival
}

type arrival struct {
	event
	at time.Time
}

// startWorker returns a worker that has held a lease once, and so has loaded its code.
func startWorker(t *testing.T, language string, endpoints ...string) *worker {
	t.Helper()
	program := workerProgram(t, language)
	starting.Lock()
	defer starting.Unlock()
	w := launch(t, program, command{Endpoints: endpoints})
	warmUp := w.send(command{Op: "lead", Name: "warm-up/" + strconv.Itoa(w.PID())})
	warmUp.expect("leading")
	warmUp.finish()
	warmUp.expect("done")
	return w
}

// connectWorker returns a worker that has made no call yet.
func connectWorker(t *testing.T, language string, connect command) *worker {
	t.Helper()
	program := workerProgram(t, language)
	starting.Lock()
	defer starting.Unlock()
	return launch(t, program, connect)
}

func workerProgram(t *testing.T, language string) *exec.Cmd {
	t.Helper()
	if language == "go" {
		return exec.Command(testbed.Build(t, "sdk/conformance/goworker"))
	}
	words := strings.Split(language, "-")
	return exec.Command(built(t, filepath.Join("..", words[0], "build", "worker"), "make -C sdk/"+words[0]+" worker"), words[1:]...)
}

// built returns the absolute path of a program that a command must have made.
func built(t *testing.T, path, command string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	must(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run: %s", err, command)
	}
	return path
}

func launch(t *testing.T, program *exec.Cmd, connect command) *worker {
	t.Helper()
	input, err := program.StdinPipe()
	must(t, err)
	output, childOutput, err := os.Pipe()
	must(t, err)
	program.Stdout, program.Dir = childOutput, t.TempDir()
	w := &worker{Process: testbed.StartProcess(t, program), t: t, input: json.NewEncoder(input), calls: map[string]*call{}}
	must(t, childOutput.Close())

	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			w.receive(lines.Bytes())
		}
	})
	t.Cleanup(func() {
		must(t, output.Close())
		reading.Wait()
		if t.Failed() {
			t.Logf("exchange with %s:\n%s", program, strings.Join(w.transcript[max(0, len(w.transcript)-40):], "\n"))
		}
	})
	connect.Op = "connect"
	w.send(connect).expect("done")
	return w
}

func (w *worker) receive(line []byte) {
	received := arrival{at: time.Now()}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.record("<", line)
	if err := json.Unmarshal(line, &received.event); err != nil || w.calls[received.ID] == nil {
		w.t.Errorf("the worker printed a line that is not an event: %s", line)
		return
	}
	select {
	case w.calls[received.ID].events <- received:
	default:
		w.t.Errorf("the worker printed too many events: %s", line)
	}
}

func (w *worker) record(direction string, line []byte) {
	w.transcript = append(w.transcript, time.Now().Format("15:04:05.000 ")+direction+" "+string(line))
}

func (w *worker) send(sent command) *call {
	w.t.Helper()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	sent.ID = strconv.Itoa(len(w.calls) + 1)
	c := &call{command: sent, worker: w, events: make(chan arrival, 64)}
	w.calls[sent.ID] = c
	line, err := json.Marshal(sent)
	must(w.t, err)
	w.record(">", line)
	must(w.t, w.input.Encode(sent))
	return c
}

func (w *worker) lead(name string, ttl time.Duration) *call {
	return w.send(command{Op: "lead", Name: name, TTLMillis: ttl.Milliseconds()})
}

func (w *worker) acquire(name string, ttl time.Duration) *call {
	return w.send(command{Op: "acquire", Name: name, TTLMillis: ttl.Milliseconds()})
}

// hold sends a lead or an acquire. Unless the command says otherwise, it waits for its
// turn, and its leases cannot expire during a test.
func (w *worker) hold(sent command) *call {
	sent.TTLMillis = cmp.Or(sent.TTLMillis, longTTL.Milliseconds())
	if sent.Op == "acquire" && sent.WaitMillis == nil {
		sent.WaitMillis = new(longTTL.Milliseconds())
	}
	return w.send(sent)
}

// tell sends a command whose target is c.
func (c *call) tell(sent command) *call {
	sent.Target = c.ID
	return c.worker.send(sent)
}

func (c *call) finish() {
	c.worker.t.Helper()
	c.tell(command{Op: "finish"}).expect("done")
}

func (c *call) cancel() {
	c.worker.t.Helper()
	c.tell(command{Op: "cancel"}).expect("done")
}

// expect returns the call's next event, which must be of this kind.
func (c *call) expect(kind string) arrival {
	t := c.worker.t
	t.Helper()
	select {
	case next := <-c.events:
		if next.Event != kind {
			t.Fatalf("%s %s: got %+v, want the event %q", c.Op, c.ID, next.event, kind)
		}
		return next
	case <-time.After(patience):
		t.Fatalf("%s %s: waited in vain for the event %q", c.Op, c.ID, kind)
		return arrival{}
	}
}

func (c *call) expectReason(kind, reason string) arrival {
	c.worker.t.Helper()
	next := c.expect(kind)
	equal(c.worker.t, "the reason for "+kind+" ("+next.Message+")", next.Reason, reason)
	return next
}

func (c *call) expectSilence(duration time.Duration) {
	c.worker.t.Helper()
	select {
	case next := <-c.events:
		c.worker.t.Fatalf("%s %s: got %+v, want no event", c.Op, c.ID, next.event)
	case <-time.After(duration):
	}
}

func (c *call) awaitStatus(status string) {
	c.worker.t.Helper()
	testbed.Eventually(c.worker.t, "the status "+status, func() bool {
		return c.tell(command{Op: "status"}).expect("done").Status == status
	})
}
