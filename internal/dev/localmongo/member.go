package localmongo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/dev/tether"
)

const (
	// startTimeout covers journal recovery on a machine that is busy with other work.
	startTimeout = 2 * time.Minute
	// stopTimeout is how long a clean shutdown may take. Killing loses nothing that
	// was journalled.
	stopTimeout  = 15 * time.Second
	pollInterval = 25 * time.Millisecond
)

// Member is one mongod. It keeps its address and its data across restarts.
type Member struct {
	options Options
	dir     string
	port    *Port

	mutex sync.Mutex
	child *tether.Child
}

// newMember prefers the port that dir was last served on, so that URIs stay valid.
func newMember(options Options, dir string) (*Member, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	portFile := filepath.Join(dir, "port")
	text, _ := os.ReadFile(portFile)
	previous, _ := strconv.Atoi(string(text))
	port, err := reservePort(previous)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(portFile, []byte(strconv.Itoa(port.number)), 0o600); err != nil {
		port.Release()
		return nil, err
	}
	return &Member{options: options, dir: dir, port: port}, nil
}

// Address is the member's HOST:PORT.
func (m *Member) Address() string { return m.port.Address() }

// PID identifies the member's latest process.
func (m *Member) PID() int { return m.process().Pid }

// Exited is closed when the member's latest process has ended.
func (m *Member) Exited() <-chan struct{} { return m.process().Done() }

// Kill ends the process at once, frozen or not, and waits until it is gone.
func (m *Member) Kill() {
	if child := m.process(); child != nil {
		_ = child.Kill()
		<-child.Done()
	}
}

// Restart kills the member if it is running, starts it again and waits until it
// answers. It does not wait for an election.
func (m *Member) Restart(ctx context.Context) error {
	m.Kill()
	if err := m.launch(); err != nil {
		return err
	}
	return m.await(ctx, "accept connections", func(ctx context.Context) error {
		_, err := m.hello(ctx)
		return err
	})
}

func (m *Member) process() *tether.Child {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.child
}

func (m *Member) logPath() string { return filepath.Join(m.dir, "mongod.log") }

func (m *Member) launch() error {
	log, err := os.Create(m.logPath())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	command := exec.Command(m.options.Mongod, m.arguments()...)
	command.Env = append(Environment(), m.options.Env...)
	command.Stdout, command.Stderr = log, log
	child, err := tether.Start(command)
	if err != nil {
		return fmt.Errorf("start mongod: %w", err)
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.child = child
	return nil
}

func (m *Member) arguments() []string {
	arguments := []string{
		"--replSet", m.options.Name, "--dbpath", m.dir,
		"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(m.port.number),
	}
	if runtime.GOOS != "windows" {
		arguments = append(arguments, "--nounixsocket")
	}
	// mongod refuses a setting that is given twice, so the caller's replaces ours.
	given := strings.Join(m.options.Args, " ")
	for _, setting := range []struct{ prefix, name, value string }{
		{"--", "wiredTigerCacheSizeGB", "0.25"},
		{"--", "oplogSize", "1024"},
		{"--setParameter=", "diagnosticDataCollectionEnabled", "false"},
		{"--setParameter=", "shutdownTimeoutMillisForSignaledShutdown", "0"},
	} {
		if !strings.Contains(given, setting.name) {
			arguments = append(arguments, setting.prefix+setting.name+"="+setting.value)
		}
	}
	return append(arguments, m.options.Args...)
}

// shutDown lets mongod write a checkpoint, which makes its next start quicker.
func (m *Member) shutDown() {
	if child := m.process(); child != nil && child.Signal(syscall.SIGTERM) == nil {
		select {
		case <-child.Done():
		case <-time.After(stopTimeout):
		}
	}
	m.Kill()
}

// await repeats attempt until it succeeds, the process exits or time runs out.
func (m *Member) await(ctx context.Context, goal string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-m.Exited():
			return m.Failure()
		case <-ctx.Done():
			return fmt.Errorf("mongod on %s did not %s: %w", m.Address(), goal, errors.Join(ctx.Err(), err))
		case <-time.After(pollInterval):
		}
	}
}

// Failure waits for the process to exit, and explains why it did from its log.
func (m *Member) Failure() error {
	status := "exit status 0"
	if err := m.process().Wait(); err != nil {
		status = err.Error()
	}
	log, _ := os.ReadFile(m.logPath())
	var complaints []string
	for line := range bytes.Lines(log) {
		var entry struct {
			Severity   string          `json:"s"`
			Message    string          `json:"msg"`
			Attributes json.RawMessage `json:"attr"`
		}
		if json.Unmarshal(line, &entry) != nil {
			complaints = append(complaints, string(bytes.TrimSpace(line)))
		} else if entry.Severity == "E" || entry.Severity == "F" {
			complaints = append(complaints, entry.Message+" "+string(entry.Attributes))
		}
	}
	// The cause comes first, and a backtrace may follow it.
	complaints = complaints[:min(len(complaints), 3)]
	summary := fmt.Sprintf("%s stopped (%s)", m.options.Mongod, status)
	return errors.New(strings.Join(slices.Insert(complaints, 0, summary), "\n  "))
}

// run sends one command over a connection of its own. A lasting client would notice
// a server that has just come up only at its next heartbeat, half a second later.
func (m *Member) run(ctx context.Context, command bson.D, reply any) error {
	client, err := mongo.Connect(options.Client().SetHosts([]string{m.Address()}).SetDirect(true).
		SetServerSelectionTimeout(200 * time.Millisecond).SetServerMonitoringMode(options.ServerMonitoringModePoll))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	result := client.Database("admin").RunCommand(ctx, command)
	if reply == nil {
		return result.Err()
	}
	return result.Decode(reply)
}

type role struct {
	Primary   bool `bson:"isWritablePrimary"`
	Secondary bool `bson:"secondary"`
}

func (m *Member) hello(ctx context.Context) (role, error) {
	var reply role
	err := m.run(ctx, bson.D{{Key: "hello", Value: 1}}, &reply)
	return reply, err
}
