//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/leasedtest"
)

// With this catch-up, the slot of @yearly is always the latest and never too late.
const allYear = "--schedule=@yearly --catch-up=366d "

// TestCron shares a service among tests that mostly wait for slots.
func TestCron(t *testing.T) {
	t.Parallel()
	address := leasedtest.Start(t, leasedtest.OnMongo(testbed.Mongo(t))).Endpoints()[0]
	var running sync.WaitGroup
	for name, test := range map[string]func(bed){
		"three hosts run each slot once":              eachSlotOnce,
		"slots missed in an outage are dropped":       missedInOutage,
		"slots missed while disabled are dropped":     missedWhileDisabled,
		"a period never runs after a later one":       periodsKeepTheirOrder,
		"tries are counted across hosts":              triesAcrossHosts,
		"a crashed try is retried after the catch-up": crashedTry,
		"a missed slot runs only within the catch-up": catchUp,
		"a handover moves a slot to another host":     handedOverSlot,
		"a signal during a run ends cron":             signalDuringSlot,
		"a slot waits for another lease":              slotWaitsForAnotherLease,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(bed{t, address, name}) }) })
	}
	running.Wait()
}

func TestOnlyOncePerWorksBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	database := testbed.Database(t)
	meta := bson.M{"_id": "meta", "epoch": int64(1), "floor": int64(0), "format": int32(1)}
	if _, err := testbed.Client(t).Database(database).Collection("meta").InsertOne(t.Context(), meta); err != nil {
		t.Fatal(err)
	}
	b := bed{t, testbed.StartLeased(t, testbed.Mongo(t), "--database", database).Address, "nightly"}
	j := b.journal()
	b.ends(j.host("run", "--once-per=month", ""), 0, `^$`)
	b.ends(j.host("run", "--job-key="+j.await(1)[0], ""), 0, `nothing to do`)
	b.ends(j.host("run", "--once-per=day --overdue-after=1h", ""), 125, `leased upgrade`)
	b.ends(j.host("run", "--schedule=@daily", ""), 125, `leased upgrade`)
	b.ends(j.host("cron", allYear, ""), 125, `leased upgrade`)
}

// journal is a file to which each run of a job adds its key.
type journal struct {
	bed
	path string
}

func (b bed) journal() journal { return journal{b, filepath.Join(b.TempDir(), "journal")} }

// host starts leasectl with a command that writes to the journal and then runs script.
// Only spaces divide the flags, so a schedule can have a tab.
func (j journal) host(command, flags, script string) *testbed.Process {
	words := strings.FieldsFunc(flags, func(character rune) bool { return character == ' ' })
	return j.start(command, append(words, "--", "sh", "-c", `echo "$LEASED_JOB_KEY" >>"$0"; `+script, j.path)...)
}

func (j journal) keys() []string {
	text, _ := os.ReadFile(j.path) // It is missing until the first run.
	return strings.Fields(string(text))
}

func (j journal) await(runs int) []string {
	j.Helper()
	testbed.Eventually(j.T, fmt.Sprint(runs, " runs"), func() bool { return len(j.keys()) >= runs })
	return j.keys()
}

func (j journal) time(key string) time.Time {
	moment, err := time.Parse(time.RFC3339, key)
	if err != nil {
		j.Fatal(err)
	}
	return moment
}

func (j journal) wantEachOnceInOrder() {
	j.Helper()
	keys := j.keys()
	if !slices.IsSorted(keys) || len(slices.Compact(slices.Clone(keys))) != len(keys) {
		j.Errorf("the slots ran as %v", keys)
	}
}

func eachSlotOnce(b bed) {
	j := b.journal()
	for range 3 {
		j.host("cron", "--schedule=@every\t2s", "")
	}
	for _, key := range j.await(4) {
		if j.time(key).Unix()%2 != 0 {
			b.Errorf("slot %s is not counted from the epoch", key)
		}
	}
	j.wantEachOnceInOrder()
	// A busy machine can miss a slot, but not every other one for ever.
	testbed.Eventually(b.T, "three slots in a row", func() bool {
		keys := j.keys()
		return j.time(keys[len(keys)-1]).Sub(j.time(keys[len(keys)-3])) == 4*time.Second
	})
}

// dropsMissedSlots keeps two hosts from the service for several slots.
func dropsMissedSlots(b bed, flags string, block, unblock func()) {
	j := b.journal()
	for range 2 {
		j.host("cron", flags+" --ttl=3s --catch-up=1h --schedule=@every\t1s", "")
	}
	j.await(1)
	block()
	blocked := time.Now()
	time.Sleep(5 * time.Second)
	unblocked := time.Now()
	unblock()
	for _, key := range j.await(len(j.keys()) + 2) {
		// The slot before the latest may still have its last request on the way.
		if slot := j.time(key); slot.After(blocked) && slot.Before(unblocked.Add(-2*time.Second)) {
			b.Errorf("slot %s ran after %v", key, unblocked)
		}
	}
	j.wantEachOnceInOrder()
}

func missedInOutage(b bed) {
	proxy := testbed.StartProxy(b.T, b.address)
	dropsMissedSlots(b, "--endpoints="+proxy.Address(), proxy.Cut, proxy.Heal)
}

func missedWhileDisabled(b bed) {
	dropsMissedSlots(b, "", func() { b.ends(b.start("disable", "--reason", "audit"), 0, ``) }, func() {
		b.ends(b.start("jobs", "--check"), 1, `Job status: +overdue\nWhy: +disabled: audit;.* no host has started`)
		b.ends(b.start("enable"), 0, ``)
	})
}

func periodsKeepTheirOrder(b bed) {
	j := b.journal()
	proxy := testbed.StartProxy(b.T, b.address)
	proxy.Cut()
	late := j.host("run", "--once-per=1s --endpoints="+proxy.Address(), "")
	b.prints(late, "still trying")
	b.ends(j.host("run", "--once-per=1s", ""), 0, `^$`)
	proxy.Heal()
	b.ends(late, 0, `nothing to do: SLOT_SUPERSEDED`)
	b.ends(j.host("run", "--job-key=2020-01-01T00:00:00Z", ""), 0, `^$`)
	if keys := j.keys(); len(keys) != 2 {
		b.Errorf("want the later period and the backfill, got %v", keys)
	}
}

func triesAcrossHosts(b bed) {
	j := b.journal()
	var hosts []*testbed.Process
	for range 3 {
		hosts = append(hosts, j.host("cron", allYear+"--retries=3 --backoff=100ms", "exit 7"))
	}
	for _, host := range hosts {
		b.prints(host, "SLOT_EXHAUSTED")
		host.Signal(syscall.SIGTERM)
		b.ends(host, 0, ``)
	}
	if keys := j.keys(); len(keys) != 4 {
		b.Errorf("want 4 tries, got %v", keys)
	}
	b.ends(b.start("jobs"), 0, `Job status: +failed\nWhy: +try 4/4 of \S+ on \S+: failed \(exit 7\)`)
}

func crashedTry(b bed) {
	j := b.journal()
	flags := "--ttl=3s --retries=1 --backoff=100ms --schedule=@yearly --catch-up="
	first := j.host("cron", flags+"366d", "sleep 100")
	year := j.time(j.await(1)[0])
	var giveUp time.Time
	var second *testbed.Process
	testbed.Eventually(b.T, "a second host to start with time to spare", func() bool {
		giveUp = time.Now().Add(4 * time.Second)
		second = j.host("cron", flags+giveUp.Sub(year).String(), "")
		b.prints(second, "the next slot is")
		inTime := time.Until(giveUp) > 2*time.Second
		if !inTime {
			second.Kill()
		}
		return inTime
	})
	time.Sleep(time.Until(giveUp))
	first.Kill()
	b.prints(second, "completed")
	b.ends(b.start("history"), 0, `completed +\S+ \(completed\) +released\n.* expired\n$`)
}

func catchUp(b bed) {
	j := b.journal()
	tooLate := j.host("cron", "--schedule=@yearly --catch-up=0", "")
	b.prints(tooLate, "the next slot is")
	inTime := j.host("cron", allYear, "")
	b.prints(inTime, "completed")
	tooLate.Signal(syscall.SIGTERM)
	b.ends(tooLate, 0, `^[^\n]*the next slot is \S+\n$`)
	if keys := j.keys(); len(keys) != 1 || !regexp.MustCompile(`-01-01T00:00:00Z$`).MatchString(keys[0]) {
		b.Errorf("want this year's slot alone, got %v", keys)
	}
}

func signalDuringSlot(b bed) {
	host := b.journal().host("cron", allYear, `trap "exit 0" TERM; echo ready; while :; do sleep 0.05; done`)
	b.prints(host, "ready")
	host.Signal(syscall.SIGTERM)
	b.ends(host, 143, `does not complete job`)
	b.ends(b.start("history"), 0, `stopped \(SIGTERM\) +\S+ +released\n$`)
}

// The backoff would keep the chosen host out for an hour, if it applied.
func handedOverSlot(b bed) {
	j := b.journal()
	const flags = allYear + "--ttl=6s --retries=1 --backoff=1h "
	old := j.host("cron", flags+"--holder=old", "exec sleep 100")
	j.await(1)
	chosen := j.host("cron", flags+"--holder=chosen", "")
	testbed.Eventually(b.T, "the chosen host to wait", func() bool {
		get := b.start("get")
		return get.Wait() == 0 && strings.Contains(get.Output(), "1. chosen")
	})
	b.ends(b.start("handover", "--to", "chosen"), 0, `chosen now leads`)
	b.prints(chosen, `: completed`)
	b.prints(old, `asked for a handover`)
	old.Signal(syscall.SIGTERM)
	b.ends(old, 0, ``)
}
