//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/dev/tether"
)

const (
	// ttl is short to save waiting, yet outlasts the stalls of a busy machine.
	ttl = 5 * time.Second
	// unlucky is the customer whom the first leader has read, and not yet billed, when it freezes.
	unlucky = "customer-2"
)

// scene is one month's billing by two hosts, of which the first freezes.
type scene struct {
	directory, endpoint, mongoURI string
	// name is that of the lease and of the database.
	name           string
	throughGateway bool
}

func (s scene) play(ctx context.Context) (err error) {
	connection, err := mongo.Connect(options.Client().ApplyURI(s.mongoURI))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, connection.Disconnect(context.WithoutCancel(ctx))) }()
	shop := connection.Database(s.name)
	customers := []string{"customer-1", unlucky, "customer-3"}
	for _, customer := range customers {
		if _, err := shop.Collection("customers").InsertOne(ctx, bson.M{"_id": customer}); err != nil {
			return err
		}
	}
	if err := s.freezeALeader(ctx); err != nil {
		return err
	}
	var counts []string
	for _, customer := range customers {
		count, err := shop.Collection("invoices").CountDocuments(ctx, bson.M{"customer": customer})
		if err != nil {
			return err
		}
		counts = append(counts, fmt.Sprintf("%s has %d", customer, count))
	}
	fmt.Println("  Invoices in MongoDB:", strings.Join(counts, ", "))
	return nil
}

func (s scene) freezeALeader(ctx context.Context) error {
	// The job asks the meter between its read and its write, which is the worst moment for a
	// pause. The first question about the unlucky customer is answered only after the thaw.
	ctx, cancel := context.WithCancel(ctx)
	asked, thawed := make(chan struct{}), make(chan struct{})
	meter := httptest.NewServer(meterHandler(ctx, asked, thawed))
	defer meter.Close()
	defer cancel()

	first, err := s.lead(ctx, "host A", meter.URL)
	if err != nil {
		return err
	}
	defer first.stop()
	select {
	case <-asked:
	case <-first.job.Done():
		return fmt.Errorf("the job ended early:\n%s", &first.output)
	}
	fmt.Printf("  FREEZING host A, which has just read that %s is due\n", unlucky)
	// A paused machine renews nothing, and closing a client releases nothing.
	if err := errors.Join(first.job.Signal(syscall.SIGSTOP), first.leases.Close()); err != nil {
		return err
	}

	second, err := s.lead(ctx, "host B", meter.URL)
	if err != nil {
		return err
	}
	defer second.stop()
	second.report()

	fmt.Println("  WAKING host A")
	close(thawed)
	if err := first.job.Signal(syscall.SIGCONT); err != nil {
		return err
	}
	first.report()
	return ctx.Err()
}

func meterHandler(ctx context.Context, asked chan<- struct{}, thawed <-chan struct{}) http.HandlerFunc {
	var delayed atomic.Bool
	return func(response http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/"+unlucky && delayed.CompareAndSwap(false, true) {
			close(asked)
			select {
			case <-thawed:
			case <-ctx.Done():
			}
		}
		_, _ = fmt.Fprint(response, `{"amount": 30}`)
	}
}

// host does for the job what `leasectl run` would, in a form that can be frozen at a chosen moment.
type host struct {
	name   string
	leases *client.Client
	job    *tether.Child
	output bytes.Buffer
}

// lead waits for the lease and starts the job.
func (s scene) lead(ctx context.Context, name, meterURL string) (_ *host, err error) {
	h := &host{name: name}
	if h.leases, err = client.New([]string{s.endpoint}); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = h.leases.Close()
		}
	}()
	lease, err := h.leases.Acquire(ctx, s.name, client.Holder(name), client.TTL(ttl), client.Wait(client.Forever))
	if err != nil {
		return nil, err
	}
	fmt.Printf("  %s leads, as generation %d\n", name, lease.Generation())
	uri, err := s.uri(ctx, lease)
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, filepath.Join(s.directory, "venv/bin/python"), "-u", "billing.py", "2026-05")
	command.Dir = s.directory
	command.Env = []string{"MONGODB_URI=" + uri, "METER_URL=" + meterURL}
	command.Stdout = &h.output
	command.Stderr = &h.output
	h.job, err = tether.Start(command)
	return h, err
}

// uri is the only difference between the two scenes.
func (s scene) uri(ctx context.Context, lease *client.Lease) (string, error) {
	if s.throughGateway {
		return lease.FencedURI(ctx, s.name)
	}
	direct, err := url.Parse(s.mongoURI)
	if err != nil {
		return "", err
	}
	return direct.JoinPath(s.name).String(), nil
}

// report waits for the job's end and shows what it printed, without the frames of a traceback.
func (h *host) report() {
	<-h.job.Done()
	for line := range strings.Lines(h.output.String()) {
		if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "Traceback") {
			message, _, _ := strings.Cut(strings.TrimSpace(line), ", full error")
			fmt.Printf("    %s: %s\n", h.name, message)
		}
	}
}

func (h *host) stop() {
	_ = h.job.Kill()
	<-h.job.Done()
	_ = h.leases.Close()
}
