package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runCredential(t *testing.T, arguments ...string) (string, error) {
	var output bytes.Buffer
	root := newRoot()
	root.Writer = &output
	err := root.Run(t.Context(), append([]string{"leased", "credential"}, arguments...))
	return output.String(), err
}

func hashOf(credential string) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(credential)))
}

func TestCredentialPrintsANewSecretAndItsHash(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		output, err := runCredential(t)
		words := strings.Fields(output)
		if err != nil || len(words) != 4 || words[3] != hashOf(words[1]) || seen[words[1]] {
			t.Fatalf("got %q, %v", output, err)
		}
		seen[words[1]] = true
	}
}

func TestCredentialGoesIntoANewPrivateFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "credential")
	output, err := runCredential(t, path)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := runCredential(t, path); err == nil || !strings.Contains(err.Error(), "name a new file") {
		t.Errorf("a second run: %v", err)
	}
	content, err := os.ReadFile(path)
	if err != nil || output != hashOf(strings.TrimSpace(string(content)))+"\n" {
		t.Errorf("printed %q for the file %q: %v", output, content, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}
