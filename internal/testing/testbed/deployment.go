package testbed

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/dev/localmongo"
)

// StartMongos runs a router for a config server set named "config", and returns its address.
func StartMongos(t testing.TB, config *localmongo.ReplicaSet, args ...string) string {
	t.Helper()
	mongod, err := localmongo.Find(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	address := FreeAddress(t)
	_, port, _ := strings.Cut(address, ":")
	mongos := exec.Command(filepath.Join(filepath.Dir(mongod), "mongos"), "--configdb", "config/"+config.Members()[0].Address(),
		"--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--logpath", filepath.Join(t.TempDir(), "mongos.log"))
	mongos.Args = append(mongos.Args, args...)
	mongos.Env = localmongo.Environment()
	StartProcess(t, mongos)
	return address
}
