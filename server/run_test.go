package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/metric/noop"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func TestRunRefusesABadConfigBeforeItConnects(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", anyPort)
	mustSucceed(t, err)
	defer taken.Close()
	for want, spoil := range map[string]func(*Config){
		"give --mongo-uri":                      func(c *Config) { c.MongoURI = "" },
		`--database "a.b" must be`:              func(c *Config) { c.Database = "a.b" },
		`--database "admin" is MongoDB's`:       func(c *Config) { c.Database = "admin" },
		"--tls-cert and --tls-key go":           func(c *Config) { c.TLSKey = "key.pem" },
		"--tls-client-ca needs TLS":             func(c *Config) { c.TLSClientCA = "ca.pem" },
		"--history-retention must be":           func(c *Config) { c.HistoryRetention = -time.Hour },
		"--job-retention must be":               func(c *Config) { c.JobRetention = time.Millisecond },
		`--allow-write "bank"`:                  func(c *Config) { c.AllowWrite = []string{"bank"} },
		`--allow-read "bank"`:                   func(c *Config) { c.AllowRead = []string{"bank"} },
		`--gateway-advertise "leased-0" is`:     func(c *Config) { c.GatewayAdvertise = []string{"leased-0"} },
		`--gateway-advertise "0.0.0.0:1" does`:  func(c *Config) { c.GatewayAdvertise = []string{"0.0.0.0:1"} },
		"another address with --gateway-listen": func(c *Config) { c.GatewayListen = taken.Addr().String() },
		"--auth-file missing.yaml":              func(c *Config) { c.AuthFile = "missing.yaml" },
		"--listen needs HOST:PORT":              func(c *Config) { c.Listen = "7420" },
		"another address with --listen":         func(c *Config) { c.Listen = taken.Addr().String() },
		"another address with --http-listen":    func(c *Config) { c.HTTPListen = taken.Addr().String() },
		// The port is taken, so nothing could be opened to the network even if the rule broke.
		"is beyond loopback, so it needs TLS": func(c *Config) { c.HTTPListen = strings.TrimPrefix(taken.Addr().String(), "127.0.0.1") },
	} {
		config := Config{MongoURI: "not a URI", Listen: anyPort, HTTPListen: anyPort}
		spoil(&config)
		if err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBeyondLoopbackNeedsTLSAndAuthentication(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		config  Config
		allowed bool
	}{
		{Config{}, false},
		{Config{TLSCert: "cert"}, false},
		{Config{AuthFile: "auth"}, false},
		{Config{TLSCert: "cert", AuthFile: "auth"}, true},
		{Config{TLSCert: "cert", TLSClientCA: "ca"}, true},
		{Config{Insecure: true}, true},
	} {
		for _, ip := range []net.IP{nil, net.IPv4zero, net.IPv6unspecified, net.IPv4(192, 0, 2, 1)} {
			if err := checkExposure(test.config, ip); (err == nil) != test.allowed {
				t.Errorf("%v with %+v: %v", ip, test.config, err)
			}
		}
		mustSucceed(t, checkExposure(test.config, net.IPv6loopback))
	}
}

func TestHealthFollowsMongoDBBothWays(t *testing.T) {
	t.Parallel()
	direct, err := url.Parse(testbed.Mongo(t))
	mustSucceed(t, err)
	proxy := testbed.StartProxy(t, direct.Host)
	running := launch(t, Config{MongoURI: "mongodb://" + proxy.Address() + "/?directConnection=true"})
	health, err := healthv1.NewHealthClient(running.dial(t, nil)).Watch(account{}.context(t), &healthv1.HealthCheckRequest{Service: "leased.v1.LeaseService"})
	mustSucceed(t, err)
	expect := func(want healthv1.HealthCheckResponse_ServingStatus, wantCode int) {
		t.Helper()
		got, err := health.Recv()
		mustSucceed(t, err)
		ready, _ := running.fetch(t, "/readyz", visit{})
		alive, _ := running.fetch(t, "/healthz", visit{})
		if got.GetStatus() != want || ready != wantCode || alive != http.StatusOK {
			t.Fatalf("health is %v, /readyz %d, /healthz %d; want %v, %d, 200", got.GetStatus(), ready, alive, want, wantCode)
		}
	}
	expect(healthv1.HealthCheckResponse_SERVING, http.StatusOK)
	proxy.Cut()
	expect(healthv1.HealthCheckResponse_NOT_SERVING, http.StatusServiceUnavailable)
	proxy.Heal()
	expect(healthv1.HealthCheckResponse_SERVING, http.StatusOK)
}

func TestDrainEndsStreamsAndNoTenure(t *testing.T) {
	t.Parallel()
	config := Config{Database: testbed.Database(t)}
	running, ctx := launch(t, config), account{}.context(t)
	api := running.dial(t, nil)
	generation := api.take(ctx, t, "job", "a")
	watch, err := api.Watch(ctx, &leasedv1.WatchRequest{Name: "job"})
	mustSucceed(t, err)
	_, err = watch.Recv()
	mustSucceed(t, err)
	health, err := healthv1.NewHealthClient(api).Watch(ctx, &healthv1.HealthCheckRequest{})
	mustSucceed(t, err)
	last, err := health.Recv()
	mustSucceed(t, err)

	mustSucceed(t, running.stop())

	for err == nil {
		_, err = watch.Recv()
	}
	wantRefusal(t, "the watch", err, wire.StoreUnavailable)
	for next, err := health.Recv(); err == nil; next, err = health.Recv() {
		last = next
	}
	if last.GetStatus() != healthv1.HealthCheckResponse_NOT_SERVING {
		t.Errorf("health ended with %v", last)
	}
	if strings.Contains(running.log.String(), "did not finish draining") {
		t.Error("a stream held up the drain")
	}
	_, err = launch(t, config).dial(t, nil).Renew(ctx, &leasedv1.RenewRequest{Name: "job", Generation: generation})
	mustSucceed(t, err)
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	log := &capturedLog{}
	gate, err := access.Open(access.Files{})
	mustSucceed(t, err)
	methods, err := newCallMetrics(noop.Meter{})
	mustSucceed(t, err)
	config := Config{Logger: slog.New(slog.NewJSONHandler(log, nil))}.withDefaults()
	// With a service that has nothing but its budget, every handler dereferences nil.
	broken := &instance{config: config, gate: gate, readiness: newReadiness(), observer: newObserver(config.Logger, methods)}
	broken.service = &service{budget: budget.New()}
	listener, err := net.Listen("tcp", anyPort)
	mustSucceed(t, err)
	grpcServer := broken.newGRPCServer()
	go func() { _ = grpcServer.Serve(listener) }()
	defer grpcServer.Stop()

	api := (&launched{address: listener.Addr().String()}).dial(t, nil)
	for _, method := range []string{leasedv1.LeaseService_Get_FullMethodName, leasedv1.LeaseService_Watch_FullMethodName} {
		err := callOnce(context.Background(), api, method, &leasedv1.GetRequest{Name: "job"})
		if status.Code(err) != codes.Internal || strings.Contains(err.Error(), "nil pointer") {
			t.Errorf("%s: got %v", method, err)
		}
		log.await(t, "call panicked", "method", method)
	}
}
