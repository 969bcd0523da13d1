package localmongo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMongodInheritsEveryTunableButRseq(t *testing.T) {
	t.Setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=2:glibc.pthread.rseq=0")
	// A failed start quotes what the program printed.
	mongod := filepath.Join(t.TempDir(), "mongod")
	if err := os.WriteFile(mongod, []byte("#!/bin/sh\necho \"tunables <$GLIBC_TUNABLES>\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	_, err := Start(t.Context(), Options{Mongod: mongod})
	if err == nil || !strings.Contains(err.Error(), "tunables <glibc.malloc.arena_max=2>") {
		t.Errorf("got %v", err)
	}
}
