//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

func TestMain(m *testing.M) {
	// Catching these keeps the tests' children from inheriting nohup or a shell's &.
	for _, inherited := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	testbed.Main(m)
}

// TestScripts runs the scripts against one service, so each keeps to names of its own.
func TestScripts(t *testing.T) {
	t.Parallel()
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)))
	programs, database := filepath.Dir(testbed.Build(t, "cmd/leasectl")), testbed.Client(t).Database(testbed.Database(t))
	nowhere := testbed.FreeAddress(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", programs+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("LEASED_ENDPOINTS", service.Endpoints()[0])
			env.Setenv("NOWHERE", nowhere)
			env.Setenv("DB", database.Name())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "until": until, "keep": keep, "documents": documents(database),
		},
	})
}

// exits CODE PROGRAM... runs a program that must end with that code.
func exits(script *testscript.TestScript, _ bool, arguments []string) {
	code := 0
	err := script.Exec(arguments[1], arguments[2:]...)
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		code = failure.ExitCode()
	} else {
		script.Check(err)
	}
	if strconv.Itoa(code) != arguments[0] {
		script.Fatalf("exit code %d, want %s", code, arguments[0])
	}
}

// until PATTERN PROGRAM... repeats a program until its output matches.
func until(script *testscript.TestScript, _ bool, arguments []string) {
	pattern := regexp.MustCompile(arguments[0])
	for limit := time.Now().Add(time.Minute); time.Now().Before(limit); time.Sleep(50 * time.Millisecond) {
		if script.Exec(arguments[1], arguments[2:]...) == nil && pattern.MatchString(script.ReadFile("stdout")) {
			return
		}
	}
	script.Fatalf("the output never matched %s", pattern)
}

// keep VARIABLE PATTERN stores the pattern's group from the last output.
func keep(script *testscript.TestScript, _ bool, arguments []string) {
	match := regexp.MustCompile(arguments[1]).FindStringSubmatch(script.ReadFile("stdout"))
	if match == nil {
		script.Fatalf("the output does not match %s", arguments[1])
	}
	script.Setenv(arguments[0], match[1])
}

// documents COLLECTION prints what MongoDB holds.
func documents(database *mongo.Database) func(*testscript.TestScript, bool, []string) {
	return func(script *testscript.TestScript, _ bool, arguments []string) {
		cursor, err := database.Collection(arguments[0]).Aggregate(context.Background(), bson.A{bson.M{"$sort": bson.M{"_id": 1}}})
		script.Check(err)
		var found []bson.Raw
		script.Check(cursor.All(context.Background(), &found))
		out := script.Stdout()
		for _, document := range found {
			text, err := bson.MarshalExtJSON(document, false, false)
			script.Check(err)
			_, _ = fmt.Fprintf(out, "%s\n", text)
		}
	}
}
