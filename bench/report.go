package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
	"go.etcd.io/etcd/api/v3/version"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// The report replaces what lies between these lines of a page.
const (
	reportBegin = "<!-- results: written by bench --report -->"
	reportEnd   = "<!-- end of results -->"
)

const rawHeading = `## All figures

Each figure is the median of the rounds, with the lowest and highest round in brackets. The ratio is the median of
leased divided by the other's. The floor is what leased must reach, and the goal is what it aims for.
[Workloads](#workloads) says what each row does.`

// writeReport puts the results into the page at path, and their chart beside it.
func writeReport(path string, results []result, machine string) error {
	before, after, err := readPage(path)
	if err != nil {
		return err
	}
	chartPath := strings.TrimSuffix(path, filepath.Ext(path)) + ".svg"
	if err := os.WriteFile(chartPath, []byte(chart(results)), 0o644); err != nil {
		return err
	}
	var page strings.Builder
	fmt.Fprintf(&page, "%s%s\n\n%s\n%s\n\n%s\n\n", before, reportBegin, summary(results), machine, rawHeading)
	fmt.Fprintf(&page, "![The ratios of the table below, as bars](%s)\n\n", filepath.Base(chartPath))
	if err := writeTables(&page, results); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(page.String()+"\n"+reportEnd+after), 0o644)
}

// readPage returns the text around a page's results.
func readPage(path string) (before, after string, err error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", fmt.Errorf("--report: %w", err)
	}
	before, rest, _ := strings.Cut(string(page), reportBegin)
	_, after, found := strings.Cut(rest, reportEnd)
	if !found {
		return "", "", fmt.Errorf("--report: %s needs the lines %s and %s", path, reportBegin, reportEnd)
	}
	return before, after, nil
}

// describeMachine leaves out whatever this system will not tell.
func describeMachine(ctx context.Context, settings settings) string {
	hardware := fmt.Sprintf("%d cores", runtime.NumCPU())
	if processors, err := cpu.InfoWithContext(ctx); err == nil && len(processors) > 0 && processors[0].ModelName != "" {
		hardware += " (" + processors[0].ModelName + ")"
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		hardware += fmt.Sprintf(", %.0f GiB of memory", float64(memory.Total)/(1<<30))
	}
	return fmt.Sprintf("Hardware: %s, %s/%s, shared by the callers and every server. Software: %s, etcd %s, Go %s.",
		hardware, runtime.GOOS, runtime.GOARCH, describeMongo(ctx, settings), version.Version, strings.TrimPrefix(runtime.Version(), "go"))
}

// describeMongo asks a running server, since --version does not reveal a debug build.
func describeMongo(ctx context.Context, settings settings) string {
	lab := &lab{settings: settings, members: 1, callers: 1}
	defer lab.close()
	var build struct {
		Version string `bson:"version"`
		Debug   bool   `bson:"debug"`
	}
	set, err := lab.startMongo(ctx)
	if err == nil {
		err = set.client.Database("admin").RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&build)
	}
	switch {
	case err != nil:
		return "MongoDB of an unknown version"
	case build.Debug:
		return "MongoDB " + build.Version + " (a debug build)"
	default:
		return "MongoDB " + build.Version
	}
}
