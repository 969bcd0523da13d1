//go:build integration && linux

package deploy_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/testing/testcert"
)

// unpackRelease builds this platform's archive and returns the directory in it.
func unpackRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	config := regexp.MustCompile(`targets: .*`).ReplaceAll(read(t, "../.goreleaser.yaml"), []byte("targets: [linux_"+runtime.GOARCH+"]"))
	config = fmt.Appendf(config, "dist: %q\n", filepath.Join(dir, "dist"))
	run(t, "..", "goreleaser", "release", "--snapshot", "--config", write(t, filepath.Join(dir, "goreleaser.yaml"), config))
	run(t, filepath.Join(dir, "dist"), "sha256sum", "--check", "checksums.txt")

	archives, _ := filepath.Glob(filepath.Join(dir, "dist", "*.tar.gz"))
	if len(archives) != 1 {
		t.Fatalf("archives: %v", archives)
	}
	run(t, dir, "tar", "-xzf", archives[0])
	return filepath.Join(dir, strings.TrimSuffix(filepath.Base(archives[0]), ".tar.gz"))
}

func TestAReleaseRefusesAStaleLeaderOverMutualTLS(t *testing.T) {
	dir := unpackRelease(t)
	for _, program := range []string{"./leased", "./leasectl"} {
		if version := string(run(t, dir, program, "--version")); !strings.Contains(version, "SNAPSHOT") {
			t.Errorf("%s was not given the release's version: %s", program, version)
		}
	}

	authority, bank := testcert.NewAuthority(t), testbed.Database(t)
	own, worker := authority.Issue(t, "leased"), authority.Issue(t, "worker")
	write(t, filepath.Join(dir, "auth.yaml"), []byte(`principals:
  - name: worker
    certificates: ["cn:worker"]
    allow: [{leases: [settlement], permissions: [hold, write]}]
`))
	serve := exec.Command("./leased", "serve", "--mongo-uri", testbed.Mongo(t), "--database", testbed.Database(t),
		"--tls-cert", own.CertFile, "--tls-key", own.KeyFile, "--tls-client-ca", authority.CertFile,
		"--auth-file", "auth.yaml", "--allow-write", "settlement="+bank+".payments")
	serve.Dir = dir
	instance := testbed.StartInstance(t, serve)

	anonymous := []string{"--endpoints", instance.Address, "--tls-ca", authority.CertFile, "-o", "json"}
	identified := slices.Concat(anonymous, []string{"--tls-cert", worker.CertFile, "--tls-key", worker.KeyFile})
	status := func(connection []string, args ...string) int {
		return testbed.StartProcess(t, exec.Command(filepath.Join(dir, "leasectl"), slices.Concat(connection, args)...)).Wait()
	}
	acquire := func(args ...string) string {
		var granted struct{ Lease struct{ Generation string } }
		must(t, json.Unmarshal(run(t, dir, "./leasectl", slices.Concat(identified, []string{"acquire", "settlement"}, args)...), &granted))
		return granted.Lease.Generation
	}
	pay := func(generation, by string) int {
		return status(identified, "write", "settlement", "--generation", generation, "--collection", bank+".payments", "--insert", `{"by": "`+by+`"}`)
	}

	if got := status(anonymous, "acquire", "settlement"); got != 1 {
		t.Fatalf("acquire without a certificate exited %d", got)
	}
	stale := acquire("--ttl", "500ms")
	current := acquire("--ttl", "1h", "--wait", "1m")
	if got := pay(stale, "stale"); got != 3 {
		t.Errorf("the stale leader's write exited %d", got)
	}
	if got := pay(current, "current"); got != 0 {
		t.Errorf("the current leader's write exited %d", got)
	}
	var writers []string
	must(t, testbed.Client(t).Database(bank).Collection("payments").Distinct(t.Context(), "by", bson.M{}).Decode(&writers))
	if !slices.Equal(writers, []string{"current"}) {
		t.Errorf("MongoDB holds writes by %v", writers)
	}
}
