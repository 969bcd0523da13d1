//go:build unix && integration

package main

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// answer follows redirects, and is empty if nothing answers.
func answer(address string) string {
	response, err := (&http.Client{Timeout: time.Second}).Get("http://" + address)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestProcessesWithOneHolderLabelAreActiveOneAtATime(t *testing.T) {
	service := leasedtest.Start(t)
	var addresses []string
	var copies []*testbed.Process
	for _, status := range []string{"leading", "standing by", "standing by"} {
		address := testbed.FreeAddress(t)
		process := testbed.StartProcess(t, exec.Command(testbed.Build(t, "examples/standby"),
			"-endpoints", service.Endpoints()[0], "-listen", address, "-ttl", "3s"))
		testbed.Eventually(t, "a copy is "+status, func() bool { return strings.Contains(process.Output(), status) })
		addresses, copies = append(addresses, address), append(copies, process)
	}
	wantActive := func(active int, asked ...int) {
		t.Helper()
		for _, index := range asked {
			testbed.Eventually(t, addresses[index]+" leads to "+addresses[active], func() bool {
				return strings.Contains(answer(addresses[index]), addresses[active]+" is active")
			})
		}
	}
	wantActive(0, 0, 1, 2)

	copies[0].Freeze()
	wantActive(1, 1, 2)
	copies[0].Thaw()
	wantActive(1, 0)

	copies[1].Signal(syscall.SIGTERM)
	if status := copies[1].Wait(); status != 0 {
		t.Fatalf("exit status %d:\n%s", status, copies[1].Output())
	}
	wantActive(2, 0, 2)

	copies[2].Kill()
	wantActive(0, 0)
}
