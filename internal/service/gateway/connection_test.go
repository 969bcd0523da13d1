package gateway_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

const ping = `{"ping": 1}`

func (s *socket) want(code protocol.Code, database, text string) {
	s.t.Helper()
	got := succeeds
	if failure := protocol.Failure(s.run(database, parse(s.t, text))); failure != nil {
		got = failure.Code
	}
	if got != code {
		s.t.Errorf("%s gave %v, want %v", text, got, code)
	}
}

func (s *socket) wantClosed() {
	s.t.Helper()
	reply, err := s.receive()
	if timeout, ok := errors.AsType[net.Error](err); err == nil || ok && timeout.Timeout() {
		s.t.Errorf("got %v, %v; want the connection closed", reply, err)
	}
}

func TestOnlyTheHandshakeIsAnsweredBeforeALogin(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	stranger := dial(t, instance)
	hello := stranger.run("admin", parse(t, `{"hello": 1}`))
	direct, err := instance.Direct().RunCommand(t.Context(), bson.M{"hello": 1}).Raw()
	must(t, err)
	if !hello.Lookup("maxWireVersion").Equal(direct.Lookup("maxWireVersion")) || !hello.Lookup("topologyVersion").IsZero() {
		t.Errorf("hello is %s", hello)
	}
	stranger.want(protocol.MechanismUnavailable, "admin", `{"saslStart": 1, "mechanism": "SCRAM-SHA-256"}`)
	stranger.want(protocol.AuthenticationFailed, "admin", `{"saslStart": 1, "mechanism": "PLAIN"}`)
	foreign := gatewaytest.Start(t)
	if failure := stranger.logIn(password(t, foreign.URI(foreign.Acquire("job")))); failure == nil {
		t.Error("another service's token was accepted")
	}
	for _, text := range []string{ping, `{"buildInfo": 1}`, `{"find": "rows"}`, `{"endSessions": []}`, `{"nonsense": 1}`} {
		stranger.want(protocol.Unauthorized, instance.Data, text)
	}
}

func TestABadMessageHarmsOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	bystander := logIn(t, instance, held)
	header := func(length int) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, uint32(length)), make([]byte, 12)...)
	}
	// A claim of too many bytes is refused before any of them come.
	for connection, message := range map[*socket][]byte{
		dial(t, instance):        header(1 << 20),
		dial(t, instance):        []byte("GET / HTTP/1.1\r\n\r\n"),
		logIn(t, instance, held): header(protocol.MaxMessageBytes + 1),
		logIn(t, instance, held): header(-1),
		logIn(t, instance, held): header(protocol.HeaderBytes),
	} {
		must(t, errorOf(connection.Write(message)))
		connection.wantClosed()
	}

	deep := protocol.Document()
	for range 10 * protocol.MaxDepth {
		deep = protocol.Document(protocol.Set("a", deep))
	}
	reply := bystander.run(instance.Data, protocol.Document(protocol.Set("find", "rows"), protocol.Set("filter", deep)))
	if failure := protocol.Failure(reply); failure == nil || failure.Code != protocol.Overflow {
		t.Errorf("a deep filter gave %s", reply)
	}
	bystander.want(succeeds, "admin", ping)
}

func TestABrokenHandshakeIsAnsweredInItsOwnFormat(t *testing.T) {
	t.Parallel()
	stranger := dial(t, gatewaytest.Start(t))
	const requestID, opQuery, opReply = 7, 2004, 1
	query := protocol.Document(protocol.Set("isMaster", true))
	query[len(query)-2] = 2 // No boolean.
	body := slices.Concat(make([]byte, 4), []byte("admin.$cmd\x00"), make([]byte, 8), query)
	must(t, binary.Write(stranger, binary.LittleEndian, []int32{int32(protocol.HeaderBytes + len(body)), requestID, 0, opQuery}))
	must(t, errorOf(stranger.Write(body)))
	var header struct{ Length, ID, ResponseTo, Opcode int32 }
	must(t, binary.Read(stranger, binary.LittleEndian, &header))
	if header.ResponseTo != requestID || header.Opcode != opReply {
		t.Errorf("the reply begins with %+v", header)
	}
}

func TestAMergeWithAMistypedOptionIsRefused(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	through := logIn(t, instance, instance.Acquire("job"))
	through.want(succeeds, instance.Data, `{"createIndexes": "rows", "indexes": [{"key": {"k": 1}, "name": "k", "unique": true}]}`)
	through.want(protocol.TypeMismatch, instance.Data,
		`{"aggregate": "rows", "pipeline": [{"$merge": {"into": "rows", "on": "k"}}], "collation": "not a document", "cursor": {}}`)
}

func TestAHolderThatFreezesWhileItSendsGivesItsMemoryBack(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	frozen, waiting := logIn(t, instance, held), logIn(t, instance, held)
	// This much is more than a socket's buffers, so the gateway is reading it, and has given it all its room.
	start := binary.LittleEndian.AppendUint32(nil, protocol.MaxMessageBytes)
	must(t, errorOf(frozen.Write(append(start, make([]byte, 32<<20)...))))

	large := protocol.Document(protocol.Set("find", "rows"), protocol.Set("filter", bson.M{"a": make([]byte, 1<<20)}))
	if failure := protocol.Failure(waiting.run(instance.Data, large)); failure != nil {
		t.Fatal(failure)
	}
	// The large message had to wait until the frozen one was given up.
	must(t, frozen.SetDeadline(time.Now().Add(time.Second)))
	frozen.wantClosed()
}

func TestUnreadRepliesAreBounded(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	// No socket's buffers take a reply of this size, and 17 of them fit in the bound.
	must(t, errorOf(instance.Direct().Collection("rows").InsertOne(t.Context(), bson.M{"a": make([]byte, 15<<20)})))
	find := protocol.NewCommand(instance.Data, parse(t, `{"find": "rows"}`)).Message()
	frozen := make([]*socket, 18)
	for i := range frozen {
		frozen[i] = logIn(t, instance, held)
		must(t, errorOf(frozen[i].Write(find)))
	}
	// Writing to a connection that the gateway has closed fails.
	testbed.Eventually(t, "one connection to be closed", func() bool {
		return slices.ContainsFunc(frozen, func(s *socket) bool { return errorOf(s.Write([]byte{0})) != nil })
	})
	if !slices.ContainsFunc(frozen, func(s *socket) bool { return errorOf(s.receive()) == nil }) {
		t.Error("every connection was closed")
	}
}

func TestAReadEndsWhenItsDriverHangsUp(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	fill(t, instance.Direct().Collection("rows"), 1)
	through := logIn(t, instance, instance.Acquire("job"))
	stream := through.run(instance.Data, parse(t, `{"aggregate": "rows", "pipeline": [{"$changeStream": {}}], "cursor": {}}`))
	more := func(wait int) bson.Raw {
		return protocol.Document(protocol.Set("getMore", stream.Lookup("cursor", "id")), protocol.Set("collection", "rows"), protocol.Set("maxTimeMS", wait))
	}
	// A connection that has been watched for a hang-up goes on working.
	if failure := protocol.Failure(through.run(instance.Data, more(700))); failure != nil {
		t.Fatal(failure)
	}
	must(t, errorOf(through.Write(protocol.NewCommand(instance.Data, more(600_000)).Message())))
	waiting := func() int { return len(currentOps(t, bson.M{"op": "getmore", "command.$db": instance.Data})) }
	testbed.Eventually(t, "the read to wait in MongoDB", func() bool { return waiting() == 1 })
	must(t, through.Close())
	testbed.Eventually(t, "the read to end", func() bool { return waiting() == 0 })
}

func TestAWriteThatOnlyLooksLikeATransactionIsRefused(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	through := logIn(t, instance, instance.Acquire("job"))
	const lsid = `"lsid": {"id": {"$uuid": "00000000-0000-4000-8000-000000000000"}}`
	const numbered = lsid + `, "txnNumber": {"$numberLong": "1"}`
	for fields, code := range map[string]protocol.Code{
		`"autocommit": false`:                                     protocol.InvalidOptions,
		lsid + `, "autocommit": false`:                            protocol.InvalidOptions,
		numbered + `, "autocommit": true`:                         protocol.InvalidOptions,
		numbered + `, "autocommit": null`:                         protocol.InvalidOptions,
		numbered + `, "startTransaction": true`:                   protocol.InvalidOptions,
		lsid + `, "txnNumber": 1, "autocommit": false`:            protocol.InvalidOptions,
		numbered + `, "autocommit": false`:                        protocol.NoSuchTransaction,
		numbered + `, "autocommit": false, "lsid": {}`:            protocol.FailedToParse,
		`"lsid": {"id": "a"}, "autocommit": false`:                protocol.BadValue,
		numbered + `, "autocommit": false, "startTransaction": 1`: protocol.InvalidOptions,
	} {
		through.want(code, instance.Data, `{"insert": "rows", "documents": [{}], `+fields+`}`)
	}
	if found := count(t, instance.Direct().Collection("rows"), bson.M{}); found != 0 {
		t.Errorf("%d rows were written", found)
	}
}

func TestIdleConnectionsHoldNoneToMongoDB(t *testing.T) {
	t.Parallel()
	instance := gatewaytest.Start(t)
	token := password(t, instance.URI(instance.Acquire("job")))
	for range 1000 {
		idle := dial(t, instance)
		if failure := idle.logIn(token); failure != nil {
			t.Fatal(failure)
		}
		idle.want(succeeds, instance.Data, `{"find": "rows"}`)
	}
	// Two are the driver's monitors.
	if open := len(currentOps(t, bson.M{"appName": "leased-gateway/" + instance.Config.Database})); open < 1 || open > 5 {
		t.Errorf("the gateway has %d connections to MongoDB", open)
	}
}

// failTwice sets MongoDB's fail point for the gateway's connections. There is only one, so its tests are not parallel.
func failTwice(t *testing.T, instance *gatewaytest.Instance, data bson.M) {
	t.Helper()
	data["appName"] = "leased-gateway/" + instance.Config.Database
	admin := testbed.Client(t).Database("admin")
	must(t, admin.RunCommand(t.Context(), bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: bson.M{"times": 2}}, {Key: "data", Value: data}}).Err())
	t.Cleanup(func() {
		must(t, admin.RunCommand(context.Background(), bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}}).Err())
	})
}

func TestDrainingFinishesCommandsAndClosesIdleConnections(t *testing.T) {
	instance := gatewaytest.Start(t)
	held := instance.Acquire("job")
	idle, busy := logIn(t, instance, held), logIn(t, instance, held)
	failTwice(t, instance, bson.M{"failCommands": bson.A{"find"}, "namespace": instance.Data + ".rows", "blockConnection": true, "blockTimeMS": 1500})
	must(t, errorOf(busy.Write(protocol.NewCommand(instance.Data, parse(t, `{"find": "rows"}`)).Message())))
	testbed.Eventually(t, "the read to reach MongoDB", func() bool {
		return len(currentOps(t, bson.M{"command.find": "rows", "command.$db": instance.Data})) > 0
	})
	instance.Stop()
	idle.wantClosed()
	if reply, err := busy.receive(); err != nil || protocol.Failure(reply) != nil {
		t.Errorf("the read in progress gave %v, %v", reply, err)
	}
	busy.wantClosed()
}

// The connection has no driver behind it, so only the gateway can have tried again.
func TestReadsAndCommitsOutlastAFailingServer(t *testing.T) {
	instance := gatewaytest.Start(t)
	through, session := logIn(t, instance, instance.Acquire("job")), newScript(t)
	const notWritablePrimary = 10107
	for number, fault := range []bson.M{{"closeConnection": true}, {"errorCode": notWritablePrimary}} {
		fault["failCommands"] = bson.A{"count", "commitTransaction"}
		failTwice(t, instance, fault)
		through.want(succeeds, instance.Data, `{"count": "rows"}`)
		session.want(succeeds, through, instance.Data, int64(number), firstInsert)
		failTwice(t, instance, fault)
		session.want(succeeds, through, "admin", int64(number), commit)
	}

	session.want(succeeds, through, instance.Data, 2, firstInsert)
	failTwice(t, instance, bson.M{"failCommands": bson.A{"commitTransaction"}, "errorCode": protocol.Interrupted.Number})
	session.want(succeeds, through, "admin", 2, commit)

	failTwice(t, instance, bson.M{"failCommands": bson.A{"insert"}, "errorCode": notWritablePrimary})
	reply := through.run(instance.Data, session.statement(3, firstInsert))
	if failure := protocol.Failure(reply); failure == nil || len(failure.Labels) == 0 || !reply.Lookup("topologyVersion").IsZero() {
		t.Errorf("a statement gave %s, want MongoDB's error and label without its topologyVersion", reply)
	}
}
