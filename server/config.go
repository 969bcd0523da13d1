package server

import (
	"log/slog"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Config describes one instance. Only MongoURI is required.
type Config struct {
	// MongoURI names a replica set or a sharded cluster. Its read preference and
	// its read and write concerns are ignored.
	MongoURI string
	// Database holds the service's own collections. The default is "leased".
	Database string

	// Listen is the gRPC address. The default is 127.0.0.1:7420.
	Listen string
	// HTTPListen is the address of /healthz, /readyz, /metrics and the status
	// page. The default is 127.0.0.1:7421.
	HTTPListen string
	// HTTPAPI also serves every call there as HTTP/JSON, and /openapi.json.
	HTTPAPI bool

	// AllowWrite binds leases to the collections that they may write, each as
	// LEASES=DATABASE.COLLECTION, such as "settlement/*=bank.payments". With no
	// entry nothing is writable.
	AllowWrite []string
	// AllowRead has the same form, and adds to what leases may read through the
	// gateway. They may always read what they may write.
	AllowRead []string

	// GatewayListen is the address at which the instance speaks MongoDB's protocol.
	// If it is empty the instance has no gateway.
	GatewayListen string
	// GatewayAdvertise lists the HOST:PORT addresses in the URIs that this instance
	// gives out. The default is the gateways of all live instances.
	GatewayAdvertise []string

	// TLSCert and TLSKey are PEM files that turn on TLS for all listeners. They
	// are read again when they change.
	TLSCert, TLSKey string
	// TLSClientCA is a PEM file of the authorities that sign client certificates.
	TLSClientCA string
	// AuthFile binds principals to leases and permissions. It is read again when
	// it changes.
	AuthFile string
	// Insecure allows a listener beyond loopback without TLS and authentication.
	Insecure bool

	// HistoryRetention is how long past tenures are kept. The default is 30 days.
	HistoryRetention time.Duration
	// JobRetention is how long a job key stays completed. The default is 90 days.
	JobRetention time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider and MeterProvider receive telemetry. Nil records none.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// MetricsHandler, if set, answers /metrics. The instance adds each job's series to
	// its answer, which must then be in Prometheus's text format.
	MetricsHandler http.Handler

	// OnReady, if set, is called once the instance answers calls, with the
	// addresses that it is bound to.
	OnReady func(address, httpAddress string)
}
