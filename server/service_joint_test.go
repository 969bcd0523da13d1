package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

func (n *node) holdAll(names ...string) []*leasedv1.Lease {
	n.t.Helper()
	var held []*leasedv1.Lease
	for _, name := range names {
		held = append(held, n.hold(name))
	}
	return held
}

// jointRequest makes the first tenure the write's own.
func jointRequest(held []*leasedv1.Lease, requestID string, operations ...*leasedv1.Operation) *leasedv1.JointWriteRequest {
	request := &leasedv1.JointWriteRequest{Write: &leasedv1.FencedWriteRequest{
		Name: held[0].GetName(), Generation: held[0].GetGeneration(), RequestId: requestID, Operations: operations,
	}}
	for _, other := range held[1:] {
		request.Also = append(request.Also, &leasedv1.TenureID{Name: other.GetName(), Generation: other.GetGeneration()})
	}
	return request
}

func (n *node) writeJointly(held []*leasedv1.Lease, requestID string, operations ...*leasedv1.Operation) error {
	_, err := n.JointWrite(n.ctx, jointRequest(held, requestID, operations...))
	return err
}

func TestTheEndOfAnyTenureRefusesAJointWrite(t *testing.T) {
	n := alone(t)
	other := n.start()
	for ended := range 3 {
		counter := fmt.Sprint("counter", ended)
		held := n.holdAll(counter+"/b", counter+"/c", counter+"/a")
		mustSucceed(t, n.writeJointly(held, "", n.increment(counter)))
		name := held[ended].GetName()
		_, err := other.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: name, Force: true})
		mustSucceed(t, err)
		successor := other.hold(name)
		for _, requestID := range []string{"", "id", "id"} {
			err := n.writeJointly(held, requestID, n.increment(counter))
			wantDetails(t, err, wire.StaleGeneration, "name", name, "generation", held[ended].GetGeneration(), "highest_generation", successor.GetGeneration())
			wantEqual(t, "the message names the lease", strings.Contains(err.Error(), name), true)
		}
		n.running.log.await(t, "stale write refused", "lease", name)
		n.wantCount(counter, 1)

		held[ended] = successor
		mustSucceed(t, n.writeJointly(held, "", n.increment(counter)))
		n.wantCount(counter, 2)
	}
	neverGranted := []*leasedv1.Lease{n.hold("real"), {Name: "invented", Generation: 1}}
	wantDetails(t, n.writeJointly(neverGranted, "", n.increment("none")), wire.StaleGeneration, "name", "invented")
}

func TestAJointWritesReplayHasTheSameTenuresInAnyOrder(t *testing.T) {
	n := alone(t)
	held := n.holdAll("main", "a", "b", "c")
	main, a, b, c := held[0], held[1], held[2], held[3]
	first, err := n.JointWrite(n.ctx, jointRequest([]*leasedv1.Lease{main, a, b}, "id", n.increment("n")))
	mustSucceed(t, err)
	wantEqual(t, "inserted", first.GetResults()[0].GetInserted(), 1)
	n.release(a)

	replay, err := n.start().JointWrite(n.ctx, jointRequest([]*leasedv1.Lease{main, b, a}, "id", n.increment("n")))
	if err != nil || !proto.Equal(replay, first) {
		t.Errorf("a replay after a tenure got %v, %v", replay, err)
	}
	for _, others := range [][]*leasedv1.Lease{{main, b}, {main, b, c}, {main, n.hold("a"), b}} {
		wantDetails(t, n.writeJointly(others, "id", n.increment("n")), wire.RequestIDReused)
	}
	_, err = n.write(main, "id", n.increment("n"))
	wantDetails(t, err, wire.RequestIDReused)
	n.wantCount("n", 1)
}

func TestAJointWriteCompletesOnlyItsOwnJob(t *testing.T) {
	n := alone(t)
	held := []*leasedv1.Lease{
		n.grant(&leasedv1.AcquireRequest{Name: "main", JobKey: "today"}), n.grant(&leasedv1.AcquireRequest{Name: "other", JobKey: "today"}),
	}
	request := jointRequest(held, "", n.increment("n"))
	request.Write.CompleteJob = true
	_, err := n.JointWrite(n.ctx, request)
	mustSucceed(t, err)
	n.release(held[0])
	n.release(held[1])
	_, err = n.Acquire(n.ctx, &leasedv1.AcquireRequest{Name: "main", JobKey: "today"})
	wantDetails(t, err, wire.JobCompleted)
	n.grant(&leasedv1.AcquireRequest{Name: "other", JobKey: "today"})
}

func TestJointRequestsRefuseBadTenures(t *testing.T) {
	n := alone(t)
	numbered := func(count int) (also []*leasedv1.TenureID) {
		for i := range count {
			also = append(also, &leasedv1.TenureID{Name: fmt.Sprint(i), Generation: 1})
		}
		return also
	}
	for _, test := range []struct {
		field string
		also  []*leasedv1.TenureID
	}{
		{"also", nil},
		{"also", numbered(wire.MaxJointLeases)},
		{"also[0].name", []*leasedv1.TenureID{{Name: "main", Generation: 2}}},
		{"also[2].name", append(numbered(2), &leasedv1.TenureID{Name: "0", Generation: 2})},
		{"also[0].name", []*leasedv1.TenureID{{Generation: 1}}},
		{"also[0].name", []*leasedv1.TenureID{{Name: "a\x1fb", Generation: 1}}},
		{"also[0].generation", []*leasedv1.TenureID{{Name: "a"}}},
	} {
		write := &leasedv1.FencedWriteRequest{Name: "main", Generation: 1, Operations: []*leasedv1.Operation{n.increment("n")}}
		_, err := n.JointWrite(n.ctx, &leasedv1.JointWriteRequest{Write: write, Also: test.also})
		wantDetails(t, err, wire.FieldInvalid, "field", test.field)
		_, err = n.JointURI(n.ctx, &leasedv1.JointURIRequest{Uri: &leasedv1.FencedURIRequest{Name: "main", Generation: 1}, Also: test.also})
		wantDetails(t, err, wire.FieldInvalid, "field", test.field)
	}
	_, err := n.JointWrite(n.ctx, &leasedv1.JointWriteRequest{Also: numbered(1)})
	wantDetails(t, err, wire.FieldInvalid, "field", "name")
}

func TestAJointWriteNeedsEveryPermissionAndAnyPolicy(t *testing.T) {
	t.Parallel()
	red, blue, data := newAccount("red", "red/*", "hold, write"), newAccount("blue", "blue/*", "hold"), testbed.Database(t)
	api := launch(t, Config{
		AuthFile: authFileOf(t, red, blue), AllowWrite: []string{"red/a=" + data + ".a", "red/b=" + data + ".b", "red/c=" + data + ".c"},
	}).dial(t, nil)
	take := func(caller account, name string) *leasedv1.Lease {
		return &leasedv1.Lease{Name: name, Generation: api.take(caller.context(t), t, name, "host")}
	}
	a, b, foreign := take(red, "red/a"), take(red, "red/b"), take(blue, "blue/x")
	write := func(held []*leasedv1.Lease, collections ...string) error {
		var operations []*leasedv1.Operation
		for _, collection := range collections {
			operations = append(operations, insertInto("", 0, data, collection).GetOperations()...)
		}
		_, err := api.JointWrite(red.context(t), jointRequest(held, "", operations...))
		return err
	}
	mustSucceed(t, write([]*leasedv1.Lease{a, b}, "a", "b"))
	wantDetails(t, write([]*leasedv1.Lease{a, b}, "b", "c"), wire.WriteRejected, "operation", 1)
	for _, held := range [][]*leasedv1.Lease{{a, b, foreign}, {foreign, a}} {
		wantDetails(t, write(held, "a"), wire.NotAllowed)
		uri := &leasedv1.FencedURIRequest{Name: held[0].GetName(), Generation: held[0].GetGeneration()}
		_, err := api.JointURI(red.context(t), &leasedv1.JointURIRequest{Uri: uri, Also: jointRequest(held, "").GetAlso()})
		wantDetails(t, err, wire.NotAllowed)
	}
}

// The longest names make the longest comment, by which the end finds the write.
func TestTheEndOfAnotherTenureKillsARunningJointWrite(t *testing.T) {
	n := newSite(t).start()
	var names []string
	for i := range wire.MaxJointLeases {
		names = append(names, fmt.Sprintf("%0*d", wire.MaxLabelBytes, i))
	}
	held := n.holdAll(names...)
	slow := endless(n, held[0])
	refused := make(chan error, 1)
	go func() { refused <- n.writeJointly(held, "id", slow) }()
	testbed.Eventually(t, "the write to run", func() bool { return n.longWrites() > 0 })

	last := slices.Max(names)
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: last})
	mustSucceed(t, err)
	// Left to run out its time, it would get WRITE_TIMEOUT.
	wantDetails(t, <-refused, wire.StaleGeneration, "name", last)
	n.running.log.await(t, "killed transactions that blocked others")
}
