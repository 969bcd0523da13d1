//go:build integration

package server

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/wire"
)

func TestTheDocumentedGrpcurlCommandsWork(t *testing.T) {
	n := alone(t)
	page, err := os.ReadFile("../docs/api.md")
	mustSucceed(t, err)
	_, script, _ := strings.Cut(string(page), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	// The last command ends at its own time limit, which grpcurl reports as a failure.
	output, _ := exec.CommandContext(n.ctx, "sh", "-ec", strings.ReplaceAll(script, wire.DefaultEndpoint, n.running.address)).CombinedOutput()
	for _, want := range []string{`"generation": "1"`, `"inserted": "1"`, `"EVENT_TYPE_SNAPSHOT_END"`} {
		if !strings.Contains(string(output), want) {
			t.Fatalf("no %s in:\n%s", want, output)
		}
	}
}
