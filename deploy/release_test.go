//go:build integration && linux

package deploy_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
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

const releaseVersion = "0.0.1-rc.2"

// unpackRelease builds this platform's archive and returns the directory in it.
// The wheel and the npm tarball of a release are built and tried by their SDKs' package-test.
func unpackRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	before := run(t, "..", "git", "status", "--porcelain")
	run(t, dir, absolute(t, "release"), "--this-platform", "--only", "programs", "--output", "dist", releaseVersion)
	if after := run(t, "..", "git", "status", "--porcelain"); !bytes.Equal(before, after) {
		t.Errorf("the work tree went from\n%s\nto\n%s", before, after)
	}
	run(t, filepath.Join(dir, "dist"), "sha256sum", "--check", "checksums.txt")

	name := "leased_" + releaseVersion + "_linux_" + runtime.GOARCH
	run(t, dir, "tar", "-xzf", filepath.Join("dist", name+".tar.gz"))
	return filepath.Join(dir, name)
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	must(t, err)
	return path
}

func TestAReleaseRefusesBadArgumentsBeforeItBuilds(t *testing.T) {
	t.Parallel()
	clone, _ := miniature(t)
	script := write(t, filepath.Join(clone, "deploy", "release"), read(t, "release"))
	run(t, clone, "git", "tag", "v1.0.0")
	commitAll(t, clone)
	for args, want := range map[string]string{
		"":                      "name a version",
		"1.2":                   "cannot all spell",
		"1.02.0":                "cannot all spell",
		"1.2.0-1":               "cannot all spell",
		"1.2.0-rc1":             "cannot all spell",
		"1.2.0-SNAPSHOT":        "cannot all spell",
		"1.2.0+build":           "cannot all spell",
		"2.0.0":                 "ends in /v2",
		"v1.0.0":                "names another commit",
		"1.2.0 1.3.0":           "give one version",
		"1.2.0 --only rust":     "--only takes",
		"1.2.0 --output":        "--output takes",
		"1.2.0 --output cmd":    "not an empty directory",
		"1.2.0 --output go.mod": "not an empty directory",
		"1.2.0 --upload":        "unknown flag",
	} {
		command := exec.Command("bash", append([]string{script}, strings.Fields(args)...)...)
		command.Dir = clone
		output, _ := command.CombinedOutput()
		if command.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), want) {
			t.Errorf("release %s: %v, want exit status 2 and %q:\n%s", args, command.ProcessState, want, output)
		}
	}
	if changes := run(t, clone, "git", "status", "--porcelain"); len(changes) > 0 {
		t.Errorf("refusals left behind:\n%s", changes)
	}
}

func TestAReleaseRefusesAStaleLeaderOverMutualTLS(t *testing.T) {
	dir := unpackRelease(t)
	commit := string(run(t, "..", "git", "rev-parse", "HEAD"))[:12]
	shown := "version " + releaseVersion + " (commit " + commit
	for _, program := range []string{"./leased", "./leasectl"} {
		if version := string(run(t, dir, program, "--version")); !strings.Contains(version, shown) {
			t.Errorf("%s says %q, want %q", program, version, shown)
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

	visitor := http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientConfig(worker), DisableKeepAlives: true}}
	for path, want := range map[string]string{
		"/":        regexp.QuoteMeta("leased " + shown),
		"/metrics": `leased_build_info\{commit="` + commit + `[^"]*",version="` + releaseVersion + `"\} 1`,
	} {
		response, err := visitor.Get("https://" + instance.HTTPAddress + path)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if !regexp.MustCompile(want).Match(body) {
			t.Errorf("%s lacks %s:\n%s", path, want, body)
		}
	}
	testbed.Eventually(t, "the version in the log", func() bool { return strings.Contains(instance.Output(), releaseVersion) })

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
