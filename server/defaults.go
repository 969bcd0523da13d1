package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/service/gateway"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	day = 24 * time.Hour
	// maxRetention is the most that a TTL index takes.
	maxRetention     = math.MaxInt32 * time.Second
	maxDatabaseBytes = 63
	notInDatabase    = "/\\. \"$*<>:|?\x00"
)

func (c Config) withDefaults() Config {
	c.Database = cmp.Or(c.Database, "leased")
	c.Listen = cmp.Or(c.Listen, wire.DefaultEndpoint)
	c.HTTPListen = cmp.Or(c.HTTPListen, "127.0.0.1:7421")
	c.HistoryRetention = cmp.Or(c.HistoryRetention, mongodb.DefaultHistoryRetention)
	c.JobRetention = cmp.Or(c.JobRetention, 90*day)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.TracerProvider == nil {
		c.TracerProvider = tracenoop.NewTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = metricnoop.NewMeterProvider()
	}
	return c
}

// check vets a Config whose defaults are filled in. Its errors name the flags
// of leased, which is where most people meet them.
func (c Config) check() error {
	switch {
	case c.MongoURI == "":
		return errors.New("no MongoDB to connect to: give --mongo-uri or --mongo-uri-file")
	case len(c.Database) > maxDatabaseBytes || strings.ContainsAny(c.Database, notInDatabase):
		return fmt.Errorf(`--database %q must be at most %d bytes, with no space and none of /\."$*<>:|?`, c.Database, maxDatabaseBytes)
	case strings.EqualFold(c.Database, "admin") || strings.EqualFold(c.Database, "config") || strings.EqualFold(c.Database, "local"):
		return fmt.Errorf("--database %q is MongoDB's own; give the service a database to itself", c.Database)
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together; give both or neither")
	case c.TLSClientCA != "" && c.TLSCert == "":
		return errors.New("--tls-client-ca needs TLS; give --tls-cert and --tls-key too")
	}
	for _, address := range c.GatewayAdvertise {
		if err := gateway.CheckHost(address); err != nil {
			return fmt.Errorf("--gateway-advertise %q %w", address, err)
		}
	}
	return cmp.Or(checkRetention("--history-retention", c.HistoryRetention), checkRetention("--job-retention", c.JobRetention))
}

func checkRetention(flag string, retention time.Duration) error {
	if retention < time.Second || retention > maxRetention {
		return fmt.Errorf("%s must be from 1s to 68 years, not %v", flag, retention)
	}
	return nil
}

func (c Config) authenticates() bool { return c.AuthFile != "" || c.TLSClientCA != "" }

func (c Config) traces() bool {
	_, off := c.TracerProvider.(tracenoop.TracerProvider)
	return !off
}
