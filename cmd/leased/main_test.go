package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestScripts(t *testing.T) {
	t.Parallel()
	programs, uri := filepath.Dir(testbed.Build(t, "cmd/leased")), testbed.Mongo(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", programs+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("URI", uri)
			env.Setenv("DATABASE", testbed.Database(t))
			env.Setenv("NOWHERE", testbed.FreeAddress(t))
			return os.WriteFile(filepath.Join(env.WorkDir, "uri-from-notepad"), []byte("\uFEFF"+uri+" \r\n\r\n"), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N COMMAND... runs a command that must exit with status N.
			"status": func(script *testscript.TestScript, _ bool, args []string) {
				if err := script.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] {
					script.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
		},
	})
}

func TestEveryFlagHasItsVariable(t *testing.T) {
	for _, command := range newRoot().Commands {
		for _, flag := range command.Flags {
			name := flag.Names()[0]
			want := variable(name)
			// policy reads these flags' variables itself, which start.txtar tests.
			isPolicy := name == "allow-write" || name == "allow-read"
			if got := flag.(cli.DocGenerationFlag).GetEnvVars(); !slices.Equal(got, want.EnvKeys()) && !isPolicy {
				t.Errorf("%s --%s has the variables %v", command.Name, name, got)
			}
		}
	}
}
