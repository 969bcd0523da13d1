package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// BuildReleased returns the path of "leased" or "leasectl" as the commit in .ci/released has it.
func BuildReleased(t testing.TB, program string) string {
	t.Helper()
	r := need(t)
	build, _ := r.builds.LoadOrStore("released", sync.OnceValues(r.buildReleased))
	dir, err := build.(func() (string, error))()
	if err != nil {
		t.Fatalf("build the released programs, whose commit this clone must have: %v", err)
	}
	return filepath.Join(dir, program)
}

func (r *resources) buildReleased() (string, error) {
	commit, err := os.ReadFile(filepath.Join(r.root, ".ci", "released"))
	if err != nil {
		return "", err
	}
	dir := filepath.Join(r.binaries, "released")
	source := filepath.Join(dir, "source")
	if err := os.MkdirAll(source, 0o700); err != nil {
		return "", err
	}
	archive := filepath.Join(dir, "source.tar")
	for _, command := range []*exec.Cmd{
		exec.Command("git", "-C", r.root, "archive", "--output", archive, strings.TrimSpace(string(commit))),
		exec.Command("tar", "-x", "-f", archive, "-C", source),
		exec.Command("go", "-C", source, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./cmd/leased", "./cmd/leasectl"),
	} {
		if output, err := command.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", command, err, output)
		}
	}
	return dir, nil
}
