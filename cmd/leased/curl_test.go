//go:build integration

package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestTheCurlPageWorksOnDev(t *testing.T) {
	t.Parallel()
	testbed.Mongo(t) // Any installation happens here, where it has no time limit.
	process, _, mongoAddress := startDev(t, t.TempDir())
	url := regexp.MustCompile(`HTTP/JSON +(http://[^/]+)`).FindStringSubmatch(process.Output())[1]
	page, err := os.ReadFile("../../docs/how-to/curl.md")
	if err != nil {
		t.Fatal(err)
	}
	var script string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1) {
		script += string(block[1])
	}
	const documented = "http://127.0.0.1:7421"
	if !strings.Contains(script, "url="+documented+"\n") {
		t.Fatalf("the page no longer sets url to %s", documented)
	}
	shell := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(script, documented, url))
	shell.Env = append(os.Environ(), "no_proxy=*")
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}

	promised := regexp.MustCompile("`(\\{\"[^`]*\\})`").FindAllStringSubmatch(string(page), -1)
	if len(promised) != 6 {
		t.Errorf("the page shows %d outputs, want 6", len(promised))
	}
	rest := string(output)
	for _, line := range promised {
		var found bool
		if _, rest, found = strings.Cut(rest, line[1]+"\n"); !found {
			t.Fatalf("no %s in its place in:\n%s", line[1], output)
		}
	}

	client, err := mongo.Connect(options.Client().SetHosts([]string{mongoAddress}).SetDirect(true))
	if err != nil {
		t.Fatal(err)
	}
	var totals []int
	err = client.Database("bank").Collection("reports").Distinct(t.Context(), "total", bson.M{}).Decode(&totals)
	if err != nil || len(totals) != 1 || totals[0] != 10 {
		t.Errorf("the totals are %v (%v), want only 10", totals, err)
	}
	_ = client.Disconnect(t.Context())
	process.Signal(os.Interrupt)
	expectExit(t, process, 0, "draining")
}
