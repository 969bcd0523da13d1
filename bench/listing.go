package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/service/access"
)

const hiddenLeases = 20_000

// The three leases that may be read lie before and after the hidden ones.
const narrowAuthFile = `principals:
  - name: bench
    credentials: [%q]
    allow:
      - leases: ["*"]
        permissions: [hold]
      - leases: ["early/0", "late/*"]
        permissions: [read]
`

// narrowListing loads the status page of a principal that may read three leases: first
// while there are no others, and then among many.
func narrowListing(ctx context.Context, lab *lab) ([]result, error) {
	credential, hash := access.NewCredential()
	path := filepath.Join(lab.dir, "auth.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, narrowAuthFile, hash), 0o600); err != nil {
		return nil, err
	}
	service, err := lab.startLeased(ctx, serviceOptions{
		arguments: []string{"--auth-file", path}, client: []client.Option{client.Credential(credential)},
	})
	if err != nil {
		return nil, err
	}
	// No renewal falls within the run.
	ttl := client.TTL(time.Hour)
	for _, name := range []string{"early/0", "late/0", "late/1"} {
		if _, err := service.client.Acquire(ctx, name, ttl); err != nil {
			return nil, err
		}
	}
	load := newLoad(lab.callers, 1, func(ctx context.Context, _ int) error { return loadStatusPage(ctx, service.pages[0], credential) })
	few, err := lab.measureRounds(ctx, service, load)
	if err != nil {
		return nil, err
	}
	if _, err := acquireAll(ctx, service.client, "hidden", hiddenLeases, ttl); err != nil {
		return nil, err
	}
	many, err := lab.measureRounds(ctx, service, load)
	if err != nil {
		return nil, err
	}
	return []result{compare(target{Against: "leased-3-leases", LowerIsBetter: true, Floor: 2}, "ms", many, few)}, nil
}

func loadStatusPage(ctx context.Context, url, credential string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+credential)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if page := string(body); !strings.Contains(page, "early/0") || !strings.Contains(page, "late/1") || strings.Contains(page, "hidden/") {
		return fmt.Errorf("the status page (%s) does not show the principal's leases, and only those", response.Status)
	}
	return nil
}
