// Package scenario_test tries the Go client against real instances and a real
// MongoDB, in situations that have broken other lease clients.
package scenario_test

import (
	"errors"
	"testing"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

// shortTTL is for tests that wait for a TTL to pass. It leaves a busy machine
// time for its renewals.
const shortTTL = 2 * time.Second

// patience is long because only a failing test spends it.
const patience = time.Minute

func TestMain(m *testing.M) { testbed.Main(m) }

func startService(t *testing.T) *leasedtest.Server {
	t.Helper()
	return leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)))
}

func connect(t *testing.T, endpoints []string, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(endpoints, options...)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func acquire(t *testing.T, c *client.Client, options ...client.LeaseOption) *client.Lease {
	t.Helper()
	lease, err := c.Acquire(t.Context(), "job", options...)
	must(t, err)
	return lease
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}
