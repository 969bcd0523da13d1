//go:build faults && linux

package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/testing/history"
	"github.com/leasedhq/leased/internal/testing/overlay"
)

func TestSteppingMongoDBsClockEndsNoTenureEarlyOrLate(t *testing.T) {
	t.Parallel()
	r, stepFile := recordOnSteppedMongo(t)
	r.stepClock(stepFile, func(history.Call) time.Time { return r.administer("hello", 1).Lookup("localTime").Time() })
}

func recordOnSteppedMongo(t *testing.T) (r *run, stepFile string) {
	t.Helper()
	directory := t.TempDir()
	library, stepFile := filepath.Join(directory, "stepclock.so"), filepath.Join(directory, "step")
	execute(t, "cc", "-shared", "-fPIC", "-O2", "-o", library, "testdata/stepclock.c", "-ldl")
	setStep(t, stepFile, 0)
	d := startReplicaSet(t, localmongo.Options{Env: []string{"LD_PRELOAD=" + library, "CLOCK_STEP_FILE=" + stepFile}})
	return record(startCluster(d)), stepFile
}

func TestACursorResumesAfterARestartUntilItIsTooOld(t *testing.T) {
	t.Parallel()
	r, stepFile := recordOnSteppedMongo(t)
	cursor := r.next(r.openWatch(0, &leasedv1.WatchRequest{}), leasedv1.EventType_EVENT_TYPE_SNAPSHOT_END).GetCursor()
	r.expect(history.Done, r.acquire("missed", time.Hour, 0))
	const acquired, snapshot = leasedv1.EventType_EVENT_TYPE_ACQUIRED, leasedv1.EventType_EVENT_TYPE_SNAPSHOT
	resume := func() leasedv1.EventType {
		r.instances[1].Kill()
		r.instances[1].start()
		return r.next(r.openWatch(1, &leasedv1.WatchRequest{Cursor: cursor}), acquired, snapshot).GetType()
	}

	// A busy instance may answer even a young cursor with a snapshot.
	r.await("a young cursor to bring the missed event", func() bool { return resume() == acquired })
	setStep(t, stepFile, 2*time.Hour)
	if got := resume(); got != snapshot {
		t.Errorf("an old cursor brought %v", got)
	}
}

// A Go program reads the clock without the C library, so this one builds leased on
// a changed time package, which recompiles nearly everything.
func TestSlowSteppingAnInstancesClockEndsNoTenureEarlyOrLate(t *testing.T) {
	t.Parallel()
	source := filepath.Join(execute(t, "go", "env", "GOROOT"), "src", "time")
	const reading = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	program := overlay.Build(t, "cmd/leased",
		[]overlay.Patch{{File: filepath.Join(source, "time.go"), Old: reading, New: reading + "\tsec += *wallStep\n"}},
		map[string]string{filepath.Join(source, "stepclock.go"): "testdata/stepclock.go.txt"})
	setStep(t, program+".step", 0)
	// An instance on a true clock would expire the dead lease in this one's place.
	r := record(startClusterOf(oneMember(t), program))

	r.stepClock(program+".step", func(live history.Call) time.Time {
		renewed, err := r.instances[0].leases.Renew(t.Context(), &leasedv1.RenewRequest{Name: live.Name, Generation: live.Generation})
		must(t, err)
		return renewed.GetLease().GetRenewedAt().AsTime()
	})
}

func setStep(t *testing.T, path string, step time.Duration) {
	t.Helper()
	// The file is mapped, so it must never be truncated.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	must(t, binary.Write(file, binary.NativeEndian, int64(step/time.Second)))
	must(t, file.Close())
}

// stepClock moves a clock an hour each way, each time between a dead holder's last
// renewal and its expiry, while a live holder goes on renewing.
func (r *run) stepClock(stepFile string, readClock func(live history.Call) time.Time) {
	const ttl = 2 * time.Second
	live := r.expect(history.Done, r.acquire("live", 30*time.Second, 0))
	stop := r.keepRenewing(live)
	for round, step := range []time.Duration{time.Hour, 0, -time.Hour, 0} {
		dead := r.expect(history.Done, r.acquire(fmt.Sprint("dead-", round), ttl, 0))
		took := r.stopwatch()
		setStep(r.t, stepFile, step)
		r.await("the clock to show the step", func() bool { return (time.Until(readClock(live)) - step).Abs() < time.Minute })

		r.expect(history.Done, r.acquire(dead.Name, ttl, recovery))
		took("the takeover from a dead holder", ttl+slack)
		r.expect(history.Done, r.under(live, history.Write))
	}
	stop()
	r.verify()
}
