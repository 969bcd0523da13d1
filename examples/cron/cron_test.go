//go:build unix

package cron_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestThreeHostsMakeOneReportThoughTheFirstCrashes(t *testing.T) {
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)), leasedtest.AllowWrite("daily-report=office.reports"))
	crontab, err := os.ReadFile("crontab")
	if err != nil {
		t.Fatal(err)
	}
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	line := regexp.MustCompile(`(?m)^30 4 \* \* \* (.*)$`).FindStringSubmatch(string(crontab))[1]
	path := strings.Join([]string{filepath.Dir(testbed.Build(t, "cmd/leasectl")), here, os.Getenv("PATH")}, ":")
	// The short TTL saves the test half a minute, and the zone keeps it clear of 04:30.
	line = strings.Replace(line, " -- ", " --ttl 4s --grace 200ms --tz "+zoneNearNoon()+" -- ", 1)
	host := func(seconds string) *testbed.Process {
		command := exec.Command("sh", "-c", "exec "+line)
		command.Env = []string{"PATH=" + path, "LEASED_ENDPOINTS=" + service.Endpoints()[0], "REPORT_SECONDS=" + seconds}
		return testbed.StartProcess(t, command)
	}

	first := host("100")
	testbed.Eventually(t, "the first host to start", func() bool { return strings.Contains(first.Output(), "making the report") })
	second, third := host("0"), host("0")
	first.Kill()
	if second.Wait() != 0 || third.Wait() != 0 {
		t.Fatal("a surviving host failed")
	}
	rebooted := host("0")
	if rebooted.Wait() != 0 {
		t.Fatal("the rebooted host failed")
	}

	output := second.Output() + third.Output() + rebooted.Output()
	if !regexp.MustCompile(`^making the report .*\nthe report is stored\n$`).MatchString(output) {
		t.Errorf("want one report and two hosts that print nothing, got:\n%s", output)
	}
	reports, err := testbed.Client(t).Database("office").Collection("reports").CountDocuments(t.Context(), bson.D{})
	if err != nil || reports != 1 {
		t.Errorf("MongoDB holds %d reports (error %v), want 1", reports, err)
	}
}

func TestTheUnitCatchesUpOnTheMorningsReport(t *testing.T) {
	service := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t)), leasedtest.AllowWrite("daily-report=office.reports"))
	office := testbed.Client(t).Database("office")
	t.Cleanup(func() { _ = office.Drop(context.Background()) })
	unit, err := os.ReadFile("daily-report.service")
	if err != nil {
		t.Fatal(err)
	}
	line := regexp.MustCompile(`(?m)^ExecStart=/usr/local/bin/(.*)$`).FindStringSubmatch(string(unit))[1]
	line = strings.Replace(line, " -- ", " --catch-up 12h --tz "+zoneNearNoon()+" -- ./", 1)
	command := exec.Command("sh", "-c", "exec "+line)
	path := filepath.Dir(testbed.Build(t, "cmd/leasectl")) + ":" + os.Getenv("PATH")
	command.Env = []string{"PATH=" + path, "LEASED_ENDPOINTS=" + service.Endpoints()[0], "REPORT_SECONDS=0"}
	host := testbed.StartProcess(t, command)
	testbed.Eventually(t, "the report", func() bool { return regexp.MustCompile(`is stored\n.*: completed`).MatchString(host.Output()) })
}

func zoneNearNoon() string { return fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12) }
