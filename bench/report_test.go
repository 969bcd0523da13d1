package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func exampleResults() []result {
	writes := rounds(20*time.Millisecond, 12_345, 11_000, 13_000)
	writes[0].usage = map[string]usage{"mongod": {3, 200e6}, "leased": {1.5, 40e6}}
	results := []result{
		compare(target{Against: "mongo", Floor: 2, Goal: 5}, "writes/s", writes, rounds(time.Second, 3_086)),
		compare(target{Against: "etcd", Goal: 1}, "writes/s", writes, rounds(time.Millisecond, 49_380)),
		compare(target{Against: "etcd", LowerIsBetter: true, Floor: 0.1, P99Limit: 100}, "ms", rounds(50*time.Millisecond, 1), rounds(200*time.Millisecond, 1)),
		judgeKept(figure{}, 9_999, 10_000, sample{}),
	}
	for index, name := range []string{"write", "write", "expiry", "scale"} {
		results[index].Workload, results[index].Members = name, 1
	}
	return results
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNumber(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.012345: "0.0123", 1.5: "1.5", 99.96: "100", 999.6: "1,000", 1_234_567: "1,230,000"} {
		if got := number(value); got != want {
			t.Errorf("number(%v) = %s, want %s", value, got, want)
		}
	}
}

func TestTables(t *testing.T) {
	var text strings.Builder
	if err := writeTables(&text, exampleResults()); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(text.String()), " ")
	for _, row := range []string{
		"| write | 1 | mongo | writes/s | 12,300 (11,000 to 13,000) | 3,086 | **4x** | 2x | 5x | yes |",
		"| write | 1 | etcd | writes/s | 12,300 (11,000 to 13,000) | 49,380 | **0.25x** | none | 1x | |",
		"| expiry | 1 | etcd | ms | 50 | 200 | **0.25x** | at most 0.1x, p99 under 100 ms | | **no** |",
		"| scale | 1 | leases-taken | leases | 9,999 | 10,000 | **1x** | 1x | | **no** |",
		"| write | 1 | leased | 20 | 20 | leased 0.50, mongod 1.00 | leased 40, mongod 200 |",
		"| write | 1 | mongo | 1,000 | 1,000 | | |",
	} {
		if strings.Count(got, row) != 1 {
			t.Errorf("want once: %s\nin:\n%s", row, &text)
		}
	}
}

func TestSummaryShowsOnlyWhatItsWordsDescribe(t *testing.T) {
	election := judgeKept(figure{}, 99_999, 100_000, sample{})
	election.Workload, election.Members, election.Callers = "keep-many/election", 3, 100
	fewCallers := exampleResults()[1]
	fewCallers.Workload, fewCallers.Callers = "write-one-lease", 2
	got := strings.Join(strings.Fields(summary([]result{fewCallers, election})), " ")
	if !strings.HasSuffix(got, "--- | | Leases still held after MongoDB's primary is killed | | **99,999 leases** (before: 100,000) |") {
		t.Errorf("got %s", got)
	}
	for _, line := range headlines() {
		if usualCallers(line.workload) == 0 {
			t.Errorf("no workload is called %s", line.workload)
		}
	}
}

func TestFloorFollowsTheMembers(t *testing.T) {
	both, each := target{Floor: 0.6}, target{Floor: 1.5, floorOnThree: 1}
	if both.on(3).Floor != 0.6 || each.on(1).Floor != 1.5 || each.on(3).Floor != 1 {
		t.Errorf("got %v, %v and %v", both.on(3), each.on(1), each.on(3))
	}
}

func TestChartPutsWinsRightAndLossesLeft(t *testing.T) {
	var svg struct {
		Rectangles []struct {
			X     float64 `xml:"x,attr"`
			Width string  `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart(exampleResults())), &svg); err != nil {
		t.Fatal(err)
	}
	const backgroundAndLegend = 3
	bars := svg.Rectangles[backgroundAndLegend:]
	if len(bars) != 3 {
		t.Fatalf("got %d bars, want one for each contest", len(bars))
	}
	// Four times the throughput, a quarter of it, and a quarter of the latency.
	faster, slower, sooner := bars[0], bars[1], bars[2]
	if math.Abs(faster.X-sooner.X) > 0.1 || slower.X >= faster.X || slower.X < plotLeft || slower.Width != sooner.Width {
		t.Errorf("got the bars %+v", bars)
	}
}

func TestJSONLinesComeBackAndTheLastCounts(t *testing.T) {
	want := exampleResults()[:1]
	want[0].Other = want[0].Leased
	line, err := json.Marshal(want[0])
	if err != nil || !strings.HasPrefix(string(line), `{"workload":"write","against":"mongo",`) || !strings.Contains(string(line), `"ratio":4.`) {
		t.Fatalf("got %s, %v", line, err)
	}
	earlier := `{"workload":"write","against":"mongo","members":1,"ratio":9}` + "\r\n\r\n"
	if got, err := readResults(writeFile(t, "results", earlier+string(line))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, text := range []string{"", "{}", earlier + "| a table |"} {
		if _, err := readResults(writeFile(t, "results", text)); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

func TestReportReplacesOnlyTheResults(t *testing.T) {
	path := writeFile(t, "page.md", "before\n"+reportBegin+"\nstale\n"+reportEnd+"\nafter\n")
	for _, machine := range []string{"a stale machine", "this machine"} {
		if err := writeReport(path, exampleResults(), machine); err != nil {
			t.Fatal(err)
		}
	}
	content, _ := os.ReadFile(path)
	page := string(content)
	if !strings.HasPrefix(page, "before\n"+reportBegin) || !strings.HasSuffix(page, reportEnd+"\nafter\n") || strings.Contains(page, "stale") ||
		!strings.Contains(page, "|\n\nthis machine\n\n## All figures") || !strings.Contains(page, "(page.svg)\n\n| Workload") {
		t.Errorf("got:\n%s", page)
	}
	if svg, err := os.ReadFile(filepath.Join(filepath.Dir(path), "page.svg")); string(svg) != chart(exampleResults()) {
		t.Errorf("the chart is %q, %v", svg, err)
	}
	if writeReport(writeFile(t, "page.md", reportBegin), exampleResults(), "") == nil {
		t.Error("a page with no end mark was written to")
	}
	if _, _, err := readPage("../docs/performance.md"); err != nil {
		t.Error(err)
	}
}

func TestSettings(t *testing.T) {
	got, err := parseSettings(strings.Fields("--only renew,scale --json"), io.Discard)
	var plan []string
	for _, turn := range got.plan() {
		plan = append(plan, turn.String())
	}
	if want := "renew (members: 1), renew (members: 3), scale (members: 1)"; err != nil || strings.Join(plan, ", ") != want {
		t.Errorf("got %v, %v", plan, err)
	}
	for arguments, want := range map[string]string{
		"--only writes": "there are write-one-lease", "--members 2": "must be 1, 3", "renew": "with --only", "--rounds 0": "positive",
		"--round 5": "invalid value", "--trace-ratio NaN": "above 0", "--only scale --members 3": "nothing to run",
	} {
		if _, err := parseSettings(strings.Fields(arguments), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", arguments, err, want)
		}
	}
}
