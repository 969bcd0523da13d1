// Package overlay builds a program with changes that never touch the checkout, so
// that a test can plant a bug for which the product has no switch.
package overlay

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Patch replaces one piece of one source file, given from the module's root or in full.
type Patch struct{ File, Old, New string }

// Build compiles a program of this module, such as "cmd/leased", and returns its path.
// added maps the path of each new file to the file that holds its text.
func Build(t testing.TB, pkg string, patches []Patch, added map[string]string) string {
	t.Helper()
	root := filepath.Dir(goCommand(t, "env", "GOMOD"))
	replaced := map[string]string{}
	for path, source := range added {
		absolute, err := filepath.Abs(source)
		must(t, err)
		replaced[path] = absolute
	}
	for _, p := range patches {
		if !filepath.IsAbs(p.File) {
			p.File = filepath.Join(root, p.File)
		}
		source, err := os.ReadFile(cmp.Or(replaced[p.File], p.File))
		must(t, err)
		if count := strings.Count(string(source), p.Old); count != 1 {
			t.Fatalf("%s has changed: it holds %q %d times, not once, so this patch needs rewriting", p.File, p.Old, count)
		}
		replaced[p.File] = filepath.Join(t.TempDir(), filepath.Base(p.File))
		must(t, os.WriteFile(replaced[p.File], []byte(strings.Replace(string(source), p.Old, p.New, 1)), 0o600))
	}

	directory := t.TempDir()
	program, overlayFile := filepath.Join(directory, filepath.Base(pkg)), filepath.Join(directory, "overlay.json")
	encoded, err := json.Marshal(map[string]any{"Replace": replaced})
	must(t, err)
	must(t, os.WriteFile(overlayFile, encoded, 0o600))
	goCommand(t, "build", "-C", root, "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlayFile, "-o", program, "./"+pkg)
	return program
}

func goCommand(t testing.TB, arguments ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "go", arguments...).CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", arguments[0], err, output)
	}
	return strings.TrimSpace(string(output))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
