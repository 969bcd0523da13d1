//go:build faults

package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// link stands between one instance and every MongoDB server. A plain proxy would
// not do: a driver dials the addresses that a replica set announces, so the link
// puts its own in their place. Knowing the messages also lets it hold back just one,
// which is why another stands between drivers and the instance's gateway.
type link struct {
	// ports maps each server's ":port" to the link's.
	ports map[string]string
	fault atomic.Pointer[linkFault]
	pumps sync.WaitGroup
}

// fate is what a faulty link does with one message.
type fate int

const (
	pass fate = iota
	// hold delivers the message on healing, even if its sender has given up by then.
	hold
	// drop discards the message and breaks its connection.
	drop
)

// rule decides the fate of a command, or of the reply to it.
type rule func(command bson.Raw, reply bool) fate

type linkFault struct {
	rule   rule
	caught atomic.Int64
	healed chan struct{}
}

func startLink(t *testing.T, servers []string) *link {
	t.Helper()
	l := &link{ports: map[string]string{}}
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(func() { cancel(); l.heal(); l.pumps.Wait() })
	listeners := map[string]net.Listener{}
	for _, server := range servers {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		must(t, err)
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		theirs, ours := port(server), port(listener.Addr().String())
		if len(theirs) != len(ours) {
			t.Fatalf("cannot put port %s in the place of %s without changing a message's length", ours, theirs)
		}
		l.ports[theirs], listeners[server] = ours, listener
	}
	for server, listener := range listeners {
		l.pumps.Go(func() {
			for {
				instance, err := listener.Accept()
				if err != nil {
					return
				}
				l.pumps.Go(func() { l.relay(ctx, instance, server) })
			}
		})
	}
	return l
}

func port(address string) string { return address[strings.LastIndex(address, ":"):] }

// redirect replaces the servers' addresses in a URI or a message.
func (l *link) redirect(text []byte) []byte {
	for theirs, ours := range l.ports {
		text = bytes.ReplaceAll(text, []byte(theirs), []byte(ours))
	}
	return text
}

// impose applies a rule until heal, and returns a test of whether it has caught a message.
func (l *link) impose(r rule) (caught func() bool) {
	fault := &linkFault{rule: r, healed: make(chan struct{})}
	l.replace(fault)
	return func() bool { return fault.caught.Load() > 0 }
}

func (l *link) heal() { l.replace(nil) }

func (l *link) replace(fault *linkFault) {
	if old := l.fault.Swap(fault); old != nil {
		close(old.healed)
	}
}

func (l *link) relay(ctx context.Context, instance net.Conn, address string) {
	defer func() { _ = instance.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _, _ = instance.Close(), server.Close() })

	var command atomic.Pointer[bson.Raw]
	command.Store(new(bson.Raw))
	l.pumps.Go(func() {
		defer hangUp()
		for message := range messages(instance) {
			command.Store(new(body(message)))
			if !l.forward(server, message, *command.Load(), false) {
				return
			}
		}
	})
	for message := range messages(server) {
		if bytes.Contains(message, []byte("\x02setName\x00")) {
			message = l.redirect(message)
		}
		if !l.forward(instance, message, *command.Load(), true) {
			return
		}
	}
}

func (l *link) forward(to net.Conn, message []byte, command bson.Raw, reply bool) bool {
	if fault := l.fault.Load(); fault != nil {
		switch fault.rule(command, reply) {
		case hold:
			fault.caught.Add(1)
			<-fault.healed
		case drop:
			fault.caught.Add(1)
			return false
		case pass:
		}
	}
	_, err := to.Write(message)
	return err == nil
}

// messages splits MongoDB's wire protocol, in which each message starts with its length.
func messages(connection net.Conn) func(func([]byte) bool) {
	return func(yield func([]byte) bool) {
		length := make([]byte, 4)
		for {
			if _, err := io.ReadFull(connection, length); err != nil {
				return
			}
			message := make([]byte, binary.LittleEndian.Uint32(length))
			if _, err := io.ReadFull(connection, message[copy(message, length):]); err != nil || !yield(message) {
				return
			}
		}
	}
}

// body is the command document of an OP_MSG, or nil for a legacy handshake. The
// documents that it writes follow it, where a lookup does not see them.
func body(message []byte) bson.Raw {
	const opMsg, bodyOffset = 2013, 21
	if binary.LittleEndian.Uint32(message[12:]) != opMsg {
		return nil
	}
	return message[bodyOffset:]
}

func has(command bson.Raw, field string) bool { return !command.Lookup(field).IsZero() }

func cutOff(bson.Raw, bool) fate { return hold }

func holdCommits(command bson.Raw, reply bool) fate {
	return when(!reply && has(command, "commitTransaction"), hold)
}

func dropCommitReplies(command bson.Raw, reply bool) fate {
	return when(reply && has(command, "commitTransaction"), drop)
}

func holdRequests(_ bson.Raw, reply bool) fate { return when(!reply, hold) }

// dropWriteReplies lets a driver's retryable writes and commits apply, and has it send them again.
func dropWriteReplies(command bson.Raw, reply bool) fate {
	return when(reply && (has(command, "findAndModify") || has(command, "commitTransaction")), drop)
}

// holdChanges leaves an instance able to write, but with a view of the leases that grows stale.
func holdChanges(command bson.Raw, reply bool) fate {
	return when(reply && has(command, "getMore"), hold)
}

// holdCommitAfter holds the commit of a transaction that mentions a text. It
// also holds whatever its sender could undo it with: a kill, or its session's next use.
func holdCommitAfter(text string) rule {
	var session atomic.Pointer[bson.RawValue]
	var committing atomic.Bool
	return func(command bson.Raw, reply bool) fate {
		if reply {
			return pass
		}
		id := command.Lookup("lsid")
		if has(command, "txnNumber") && bytes.Contains(command, []byte(text)) && !committing.Load() {
			session.Store(&id)
		}
		same := session.Load() != nil && session.Load().Equal(id)
		if same && has(command, "commitTransaction") {
			committing.Store(true)
		}
		return when(committing.Load() && (same || has(command, "killSessions")), hold)
	}
}

func when(condition bool, then fate) fate {
	if condition {
		return then
	}
	return pass
}
