//go:build faults

package faults

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// recovery bounds every wait for something that faults can delay.
	recovery = time.Minute

	ownDatabase  = "leased"
	dataDatabase = "fenced_data"
	// carelessOptions asks for everything that G5 says the service must ignore.
	carelessOptions = "w=1&journal=false&readConcernLevel=local&readPreference=secondaryPreferred"
)

// cluster is some instances on one MongoDB deployment.
type cluster struct {
	*database
	instances []*instance
	data      *mongo.Database
	// evidence is a directory of logs and findings that is kept if the test fails.
	evidence string
}

// instance is a leased process with a network that can fail on either side of it.
type instance struct {
	*testbed.Process
	t *testing.T
	// front lies between the callers and the instance, and link behind it.
	front  *testbed.Proxy
	link   *link
	leases leasedv1.LeaseServiceClient
	admin  leasedv1.AdminServiceClient
	// gatewayFront lies between drivers and the gateway, and listens on gatewayAddress.
	gatewayFront   *link
	gatewayAddress string

	command  []string
	readyURL string
	log      *os.File
}

// startCluster runs three instances of the ordinary build.
func startCluster(d *database) *cluster {
	d.t.Helper()
	program := testbed.Build(d.t, "cmd/leased")
	return startClusterOf(d, program, program, program)
}

// startClusterOf runs one instance of each program.
func startClusterOf(d *database, programs ...string) *cluster {
	t := d.t
	t.Helper()
	evidence, err := os.MkdirTemp("", "leased-faults-")
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() || *keep {
			t.Logf("the evidence is in %s", evidence)
		} else {
			must(t, os.RemoveAll(evidence))
		}
	})
	c := &cluster{database: d, data: d.client.Database(dataDatabase), evidence: evidence}
	for _, collection := range []string{"ledgers", "rows", "probe"} {
		c.await("the collection "+collection, func() bool { return c.data.CreateCollection(t.Context(), collection) == nil })
	}
	for _, program := range programs {
		c.addInstance(program)
	}
	return c
}

func (c *cluster) addInstance(program string) {
	t := c.t
	t.Helper()
	address, httpAddress := testbed.FreeAddress(t), testbed.FreeAddress(t)
	i := &instance{t: t, front: testbed.StartProxy(t, address), link: startLink(t, c.servers), readyURL: "http://" + httpAddress + "/readyz"}
	gateway := testbed.FreeAddress(t)
	i.gatewayFront = startLink(t, []string{gateway})
	i.gatewayAddress = string(i.gatewayFront.redirect([]byte(gateway)))
	separator := "?"
	if strings.Contains(c.uri, "?") {
		separator = "&"
	}
	i.command = []string{
		program, "serve", "--mongo-uri", string(i.link.redirect([]byte(c.uri))) + separator + carelessOptions,
		"--database", ownDatabase, "--allow-write", "*=*.*", "--listen", address, "--http-listen", httpAddress, "--gateway-listen", gateway,
	}
	var err error
	i.log, err = os.Create(filepath.Join(c.evidence, fmt.Sprintf("instance-%d.log", len(c.instances))))
	must(t, err)
	connection, err := grpc.NewClient(i.front.Address(), append(wire.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() {
		_, _ = connection.Close(), i.log.Close()
		if strings.Contains(i.output(), "panic") {
			t.Errorf("an instance panicked: see %s", i.log.Name())
		}
	})
	i.leases, i.admin = leasedv1.NewLeaseServiceClient(connection), leasedv1.NewAdminServiceClient(connection)
	i.start()
	c.instances = append(c.instances, i)
}

// start acts as a supervisor would: an instance that starts during a failover may
// exit, and is started again.
func (i *instance) start() {
	i.t.Helper()
	testbed.Eventually(i.t, "an instance to start", func() bool {
		if i.Process == nil || i.Exited() {
			command := exec.Command(i.command[0], i.command[1:]...)
			command.Stdout, command.Stderr = i.log, i.log
			i.Process = testbed.StartProcess(i.t, command)
		}
		return i.ready()
	})
	i.awaitReady()
}

func (i *instance) ready() bool {
	probe := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := probe.Get(i.readyURL)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// awaitReady waits until the instance is ready and its callers have found it again.
func (i *instance) awaitReady() {
	i.t.Helper()
	testbed.Eventually(i.t, "an instance to answer", func() bool {
		ctx, cancel := context.WithTimeout(i.t.Context(), patience)
		defer cancel()
		_, err := i.leases.Get(ctx, &leasedv1.GetRequest{Name: "ready"})
		return err == nil && i.ready()
	})
}

// output is the log of all the instance's processes.
func (i *instance) output() string {
	text, err := os.ReadFile(i.log.Name())
	must(i.t, err)
	return string(text)
}

// background runs a function until the returned stop is called or the test ends.
func (c *cluster) background(function func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { function(ctx) })
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return stop
}
