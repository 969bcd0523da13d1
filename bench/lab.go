package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/dev/tether"
)

const (
	startTimeout = time.Minute
	pollInterval = 50 * time.Millisecond
)

// A lab owns the servers and clients of one turn.
type lab struct {
	settings         settings
	dir              string
	members, callers int

	mutex    sync.Mutex
	cleanups []func()

	direct struct {
		once sync.Once
		set  *replicaSet
		err  error
	}
}

func (l *lab) onClose(cleanup func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.cleanups = append(l.cleanups, cleanup)
}

// close stops everything, clients before their servers. The lab can be used again.
func (l *lab) close() {
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
	l.cleanups = nil
}

// addresses sets aside free loopback ports.
func (l *lab) addresses(count int) ([]string, error) {
	addresses := make([]string, count)
	for index := range addresses {
		port, err := localmongo.ReservePort()
		if err != nil {
			return nil, err
		}
		l.onClose(port.Release)
		addresses[index] = port.Address()
	}
	return addresses, nil
}

// startServer runs command, and returns its process id once readyURL answers 200.
func (l *lab) startServer(ctx context.Context, command *exec.Cmd, readyURL string) (int, error) {
	log, err := os.CreateTemp(l.dir, "*.log")
	if err != nil {
		return 0, err
	}
	defer log.Close()
	command.Stdout, command.Stderr = log, log
	child, err := tether.Start(command)
	if err != nil {
		return 0, err
	}
	l.onClose(func() {
		_ = child.Kill() // It may have exited already.
		<-child.Done()
	})

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !answers(ctx, readyURL) {
		select {
		case <-time.After(pollInterval):
			continue
		case <-child.Done():
		case <-ctx.Done():
		}
		output, _ := os.ReadFile(log.Name())
		return 0, fmt.Errorf("%s did not become ready; its log ends: %s", command.Path, bytes.TrimSpace(output[max(len(output)-1000, 0):]))
	}
	return child.Pid, nil
}

func answers(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
