package testbed

import (
	"crypto/tls"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

// Instance is a `leased serve` process. Its addresses stay the same across restarts.
type Instance struct {
	*Process
	Address, HTTPAddress string

	t        testing.TB
	template *exec.Cmd
}

// StartLeased runs `leased serve` with the given extra arguments, on free ports, and
// waits until it is ready. Instances share their leases unless the arguments give
// them different databases.
func StartLeased(t testing.TB, uri string, args ...string) *Instance {
	t.Helper()
	return StartInstance(t, exec.Command(Build(t, "cmd/leased"), append([]string{"serve", "--mongo-uri", uri}, args...)...))
}

// StartInstance is StartLeased for a command of the caller's making, such as another
// build or one with its own environment. It adds the two listening flags.
func StartInstance(t testing.TB, command *exec.Cmd) *Instance {
	t.Helper()
	i := &Instance{Address: FreeAddress(t), HTTPAddress: FreeAddress(t), t: t, template: command}
	i.start()
	return i
}

// FreeAddress returns a loopback address that is this test's alone until it ends.
func FreeAddress(t testing.TB) string {
	t.Helper()
	port, err := localmongo.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(port.Release)
	return port.Address()
}

// Restart kills the instance if it is running, starts it again and waits until it is
// ready. For a clean stop, call Signal and Wait first.
func (i *Instance) Restart() {
	i.t.Helper()
	i.Kill()
	i.start()
}

// RestartAs is Restart with another build of leased.
func (i *Instance) RestartAs(program string) {
	i.t.Helper()
	i.template.Path = program
	i.Restart()
}

func (i *Instance) start() {
	i.t.Helper()
	args := slices.Concat(i.template.Args[1:], []string{"--listen", i.Address, "--http-listen", i.HTTPAddress})
	command := exec.Command(i.template.Path, args...)
	command.Env, command.Dir = i.template.Env, i.template.Dir
	i.Process = StartProcess(i.t, command)

	url := "http://" + i.HTTPAddress + "/readyz"
	if strings.Contains(strings.Join(args, " "), "--tls-cert") {
		url = "https://" + i.HTTPAddress + "/readyz"
	}
	// The probe sends nothing and trusts nothing, so any certificate will do.
	probe := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	Eventually(i.t, "leased to be ready", func() bool {
		if i.Exited() {
			i.t.Fatalf("leased exited with status %d before it was ready", i.Wait())
		}
		response, err := probe.Get(url)
		if err != nil {
			return false
		}
		_ = response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}
