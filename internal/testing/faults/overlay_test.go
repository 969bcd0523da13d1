//go:build faults

package faults

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// patch replaces one piece of one source file, given from the module's root or in full.
type patch struct{ file, old, new string }

// buildPatched builds leased with changes that never touch the checkout. added maps
// the path of each new file to the file that holds its text.
func buildPatched(t *testing.T, patches []patch, added map[string]string) string {
	t.Helper()
	root, err := filepath.Abs("../../..")
	must(t, err)
	overlay := map[string]string{}
	for path, source := range added {
		overlay[path], err = filepath.Abs(source)
		must(t, err)
	}
	for _, p := range patches {
		if !filepath.IsAbs(p.file) {
			p.file = filepath.Join(root, p.file)
		}
		source, err := os.ReadFile(cmp.Or(overlay[p.file], p.file))
		must(t, err)
		if count := strings.Count(string(source), p.old); count != 1 {
			t.Fatalf("%s has changed: it holds %q %d times, not once, so this patch needs rewriting", p.file, p.old, count)
		}
		overlay[p.file] = filepath.Join(t.TempDir(), filepath.Base(p.file))
		must(t, os.WriteFile(overlay[p.file], []byte(strings.Replace(string(source), p.old, p.new, 1)), 0o600))
	}

	directory := t.TempDir()
	program, overlayFile := filepath.Join(directory, "leased"), filepath.Join(directory, "overlay.json")
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	must(t, err)
	must(t, os.WriteFile(overlayFile, encoded, 0o600))
	execute(t, "go", "build", "-C", root, "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlayFile, "-o", program, "./cmd/leased")
	return program
}

// execute runs a program to its successful end, and returns what it printed.
func execute(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, arguments...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, arguments[0], err, output)
	}
	return strings.TrimSpace(string(output))
}
