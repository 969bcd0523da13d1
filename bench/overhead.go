package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/service/access"
)

// exportTimeout is twice the interval at which the SDK sends spans.
const exportTimeout = 10 * time.Second

const authFile = `principals:
  - name: bench
    credentials: [%q]
    allow:
      - leases: ["writer/*"]
        permissions: [hold, write]
`

// bareWrites is write-one-lease with no authentication, metrics or traces.
func bareWrites(ctx context.Context, lab *lab) (contestant, error) {
	options := serviceOptions{environment: []string{"OTEL_SDK_DISABLED=true"}}
	return leasedWrites{oneLease: true, batch: 1, options: options}.prepare(ctx, lab)
}

// observedWrites is write-one-lease with a bearer credential on every call, and
// with metrics and traces sent to a collector that discards them.
func observedWrites(ctx context.Context, lab *lab) (contestant, error) {
	credential, hash := access.NewCredential()
	path := filepath.Join(lab.dir, "auth.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, authFile, hash), 0o600); err != nil {
		return contestant{}, err
	}
	traced, markTraced := context.WithCancel(context.Background())
	lab.onClose(markTraced)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		if size, _ := io.Copy(io.Discard, request.Body); size > 0 && request.URL.Path == "/v1/traces" {
			markTraced()
		}
	}))
	lab.onClose(collector.Close)

	writes, err := leasedWrites{oneLease: true, batch: 1, options: serviceOptions{
		arguments: []string{"--auth-file", path},
		client:    []client.Option{client.Credential(credential)},
		environment: []string{
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
			"OTEL_TRACES_SAMPLER=parentbased_traceidratio", fmt.Sprint("OTEL_TRACES_SAMPLER_ARG=", lab.settings.traceRatio),
		},
	}}.prepare(ctx, lab)
	return contestant{servers: writes.servers, round: writes.round, verify: func(ctx context.Context) error {
		select {
		case <-traced.Done():
			return writes.verify(ctx)
		case <-time.After(exportTimeout):
			return fmt.Errorf("no trace reached the collector in %v", exportTimeout)
		}
	}}, err
}
