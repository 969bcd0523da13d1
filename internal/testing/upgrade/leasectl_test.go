//go:build integration && linux

package upgrade

import (
	"os/exec"
	"testing"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestLeasectlSaysWhatAnOlderInstanceCannotDo(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Mongo(t))
	older, program := s.serve(s.released), testbed.Build(t, "cmd/leasectl")
	leasectl := func(arguments ...string) *exec.Cmd {
		return exec.Command(program, append([]string{"--endpoints", older.Address}, arguments...)...)
	}
	s.expect(leasectl("run", "export", "--seats", "2", "--", "true"), 125, "too old for seats")
	s.expect(leasectl("acquire", "export", "--seats", "2"), 1, "too old for seats")
	s.expect(leasectl("run", "a", "--also", "b", "--", program, "check"), 0, "current")
	s.expect(leasectl("run", "a", "--also", "b", "--uri-env", "URI", "--", "true"), 125, "too old for a URI under several leases")
	s.expect(leasectl("run", "a", "--also", "b", "--", program, "write", "--collection", s.data.Name()+".entries", "--insert", "{}"),
		1, "leasectl: UPGRADE_NEEDED: the service is too old for a write under several leases")
}
