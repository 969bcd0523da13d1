//go:build unix && integration

package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var logLine = regexp.MustCompile(`(?m)^(\S+ \S+) (took|left) shard (\d+)`)

func load(worker *testbed.Process) int {
	output := worker.Output()
	return strings.Count(output, "took shard") - strings.Count(output, "left shard")
}

func TestShardsFollowTheLiveWorkersWithFewMovesAndNoOverlap(t *testing.T) {
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)))
	start := func() *testbed.Process {
		return testbed.StartProcess(t, exec.Command(testbed.Build(t, "examples/shards"), "-endpoints", service.Endpoints()[0]))
	}
	wantLoad := func(want int, workers ...*testbed.Process) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprint(want, " shards each"), func() bool {
			return !slices.ContainsFunc(workers, func(worker *testbed.Process) bool { return load(worker) != want })
		})
	}
	first := start()
	wantLoad(12, first)
	second := start()
	wantLoad(6, first, second)
	third := start()
	wantLoad(4, first, second, third)
	second.Kill()
	killed := time.Now().UTC().Format("2006/01/02 15:04:05.000000")
	wantLoad(6, first, third)

	// Each line is {time, verb, shard}. The times sort as text.
	var lines [][]string
	for _, worker := range []*testbed.Process{first, second, third} {
		holding := map[string]bool{}
		for _, match := range logLine.FindAllStringSubmatch(worker.Output(), -1) {
			lines, holding[match[3]] = append(lines, match[1:]), match[2] == "took"
		}
		for shard, held := range holding {
			if held && worker == second {
				lines = append(lines, []string{killed, "left", shard})
			}
		}
	}
	slices.SortFunc(lines, slices.Compare)
	running, grants := map[string]bool{}, 0
	for _, line := range lines {
		took, shard := line[1] == "took", line[2]
		if took && running[shard] {
			t.Fatalf("two workers were in shard %s at %s", shard, line[0])
		}
		if running[shard] = took; took {
			grants++
		}
	}
	if fewest := 12 + 6 + 4 + 4; grants != fewest {
		t.Errorf("%d grants, where %d would do:\n%v", grants, fewest, lines)
	}
	testbed.Eventually(t, "every shard has written", func() bool {
		written, err := testbed.Client(t).Database("examples").Collection("counters").CountDocuments(t.Context(), bson.D{})
		return err == nil && written == shardCount
	})
}
