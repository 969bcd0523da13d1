//go:build integration && linux

package upgrade

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// work writes until the file "stop" exists, and prints a line for each acknowledged write.
const work = `until [ -e stop ]; do
	"$0" write "$LEASED_NAME" --collection "$1.counters" --filter "{\"_id\": \"$LEASED_NAME\"}" --update '{"$inc": {"n": 1}}' --upsert >/dev/null || exit 1
	echo written
	sleep 0.2
done`

// job is a lease with a holder that keeps writing, and a waiter of the other version.
type job struct {
	name, dir      string
	holder, waiter *testbed.Process
}

func startJob(n *node, endpoints, name, holder, waiter string) job {
	started := job{name: name, dir: n.t.TempDir()}
	run := func(leasectl, script string) *testbed.Process {
		command := exec.Command(leasectl, "run", name, "--ttl", "12s", "--wait", "forever", "--", "sh", "-c", script, leasectl, n.data.Name())
		command.Dir = started.dir
		command.Env = append(command.Environ(), "LEASED_ENDPOINTS="+endpoints)
		return testbed.StartProcess(n.t, command)
	}
	started.holder = run(holder, work)
	testbed.Eventually(n.t, "a holder", func() bool { return n.count(name) > 0 })
	started.waiter = run(waiter, `echo "generation $LEASED_GENERATION"`)
	testbed.Eventually(n.t, "a waiter", func() bool { return len(n.state(name).GetWaiters()) == 1 })
	return started
}

// awaitProgress waits for each holder's next write and next renewal.
func awaitProgress(n *node, jobs []job) {
	n.t.Helper()
	counts := map[string]int{}
	renewals := map[string]int64{}
	renewed := func(name string) int64 { return n.state(name).GetLease().GetRenewedAt().AsTime().UnixMilli() }
	for _, job := range jobs {
		counts[job.name] = n.count(job.name)
		renewals[job.name] = renewed(job.name)
	}
	for _, job := range jobs {
		testbed.Eventually(n.t, job.name+" to be written and renewed", func() bool {
			if job.holder.Exited() || job.waiter.Exited() {
				n.t.Fatalf("the holder or the waiter of %s has exited", job.name)
			}
			return n.count(job.name) > counts[job.name] && renewed(job.name) > renewals[job.name]
		})
	}
}

func (n *node) replace(program string) {
	n.t.Helper()
	n.Signal(syscall.SIGTERM)
	if status := n.Wait(); status != 0 {
		n.t.Fatalf("the instance exited %d", status)
	}
	n.RestartAs(program)
}

// checkShared has one instance go on with whatever another has stored.
func checkShared(first, second *node, name string) {
	t := first.t
	t.Helper()
	ctx := t.Context()
	held, err := first.acquire(ctx, name, "grant")
	must(t, err)
	must(t, first.increment(ctx, held, "write"))
	must(t, first.renew(ctx, held))
	if got, want := second.state(name).GetLease().GetRenewedAt(), first.state(name).GetLease().GetRenewedAt(); got == nil || got.GetSeconds() < want.GetSeconds()-1 {
		t.Errorf("%s was renewed at %v, want %v", name, got, want)
	}
	_, err = second.acquire(ctx, name, "grant")
	must(t, err)
	must(t, second.increment(ctx, held, "write"))
	must(t, second.increment(ctx, held, "another"))
	must(t, second.release(ctx, held))
	if err := first.increment(ctx, held, "late"); wire.ReasonOf(err) != wire.StaleGeneration || first.count(name) != 2 {
		t.Errorf("%s has %d increments, and one after its tenure gave %v", name, first.count(name), err)
	}
	must(t, first.purge(ctx, name))
	if next := second.hold(name).GetGeneration(); next <= held.GetGeneration()+1 {
		t.Errorf("%s has generation %d after a purge at %d", name, next, held.GetGeneration())
	}
}

func TestNoHolderLosesItsLeaseInARollingUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Mongo(t))
	ctx := t.Context()
	a, b := s.serve(s.released), s.serve(s.released)
	released, current := testbed.BuildReleased(t, "leasectl"), testbed.Build(t, "cmd/leasectl")
	endpoints := a.Address + "," + b.Address
	jobs := []job{startJob(a, endpoints, "released", released, current), startJob(a, endpoints, "current", current, released)}
	uriRequest := &leasedv1.FencedURIRequest{Name: "gateway", Generation: a.hold("gateway").GetGeneration()}
	many := holdMany(s, a.Address, b.Address)
	many.awaitRenewed(0)

	a.replace(s.current)
	checkShared(a, b, "forward")
	checkShared(b, a, "back")
	checkJoint(a, b)
	s.expect(s.command(s.current, "upgrade"), 1, "an older instance is running")
	s.expect(s.command(s.current, "doctor"), 0, "run `leased upgrade`")
	awaitProgress(b, jobs)
	many.awaitRenewed(0)

	b.replace(s.current)
	if _, err := a.FencedURI(ctx, uriRequest); wire.ReasonOf(err) != wire.UpgradeNeeded || !strings.Contains(err.Error(), "leased upgrade") {
		t.Errorf("a URI before the switch: %v", err)
	}
	plain := exec.Command(current, "run", "plain", "--", "sh", "-c", `echo "the URI is ${LEASED_FENCED_URI-unset}"`)
	plain.Env = append(plain.Environ(), "LEASED_ENDPOINTS="+endpoints)
	s.expect(plain, 0, "the URI is unset")

	// The first try is killed once it has begun.
	interrupted := testbed.StartProcess(t, s.command(s.current, "upgrade"))
	testbed.Eventually(t, "the switch to begin", func() bool {
		return s.own.Collection("meta").FindOne(ctx, bson.M{"switching": true}).Err() == nil
	})
	interrupted.Kill()
	s.expectReleasedRefusesToStart()
	s.expect(s.command(s.current, "doctor"), 0, "is not finished")
	b.replace(s.current)
	checkShared(a, b, "switching")

	s.expect(s.command(s.current, "upgrade"), 0, "has been switched")
	s.expect(s.command(s.current, "upgrade"), 0, "already has format 2")
	s.expectReleasedRefusesToStart()
	checkShared(a, b, "switched")
	awaitProgress(a, jobs)
	many.awaitRenewed(len(many.held))
	checkGateway(a, uriRequest)

	for _, job := range jobs {
		must(t, os.WriteFile(filepath.Join(job.dir, "stop"), nil, 0o600))
		if status := job.holder.Wait(); status != 0 {
			t.Errorf("the holder of %s exited %d", job.name, status)
		}
		if acknowledged := strings.Count(job.holder.Output(), "written\n"); acknowledged != s.count(job.name) {
			t.Errorf("%s has %d increments, and %d were acknowledged", job.name, s.count(job.name), acknowledged)
		}
		if status := job.waiter.Wait(); status != 0 || !strings.Contains(job.waiter.Output(), "generation 2\n") {
			t.Errorf("the waiter of %s exited %d, and was to have generation 2", job.name, status)
		}
	}
}

// checkGateway commits a transaction under a tenure that a released instance granted.
func checkGateway(n *node, request *leasedv1.FencedURIRequest) {
	t := n.t
	t.Helper()
	var uri string
	testbed.Eventually(t, "the instance to notice the switch", func() bool {
		answer, err := n.FencedURI(t.Context(), request)
		uri = answer.GetUri()
		return err == nil
	})
	driver := connect(t, uri)
	session, err := driver.StartSession()
	must(t, err)
	defer session.EndSession(t.Context())
	_, err = session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
		return driver.Database(n.data.Name()).Collection("counters").InsertOne(ctx, bson.M{"_id": "gateway", "n": 1})
	})
	if err != nil || n.count("gateway") != 1 {
		t.Errorf("a transaction through the gateway stored %d: %v", n.count("gateway"), err)
	}
}

func TestAfterRestoreKeepsFormat1ForAReleasedInstance(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Mongo(t))
	n := s.serve(s.released)
	held := n.hold("job")
	n.Kill()
	s.expect(s.command(s.current, "after-restore", "--above", "4000000000000000"), 0, "tenures ended: 1")
	n.Restart()
	if err := n.renew(t.Context(), held); wire.ReasonOf(err) != wire.LeaseLost {
		t.Errorf("renewing a restored tenure gave %v", err)
	}
	if generation := n.hold("new").GetGeneration(); generation <= 4000000000000000 {
		t.Errorf("a new name has generation %d", generation)
	}
}

func TestDevSwitchesByItself(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Mongo(t))
	n := s.dial(testbed.StartInstance(t, exec.Command(s.released, "dev", "--data-dir", t.TempDir())))
	held := n.hold("job")
	n.replace(s.current)
	_, err := n.FencedURI(t.Context(), &leasedv1.FencedURIRequest{Name: "job", Generation: held.GetGeneration()})
	must(t, err)
}
