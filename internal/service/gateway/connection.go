package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

const (
	// smallBytes is the largest message before a login. A login with the longest token just fits.
	smallBytes = 8 << 10
	// firstMessageTimeout covers the TLS handshake. Drivers speak as soon as they connect.
	firstMessageTimeout = 10 * time.Second
	// strangerTimeout is how long a connection may be idle without a login. Drivers'
	// monitors never log in, and ask every 10 s or, in older drivers, every minute.
	strangerTimeout = 2 * time.Minute
	// transferTimeout bounds how long a slow or frozen peer keeps a message in memory.
	transferTimeout = 30 * time.Second
	// stallTimeout is how long stallBytes of a message may take. A holder that freezes
	// while it sends must soon give its part of the budget to its successor.
	stallTimeout = 3 * time.Second
	stallBytes   = 256 << 10
	// unreadDelay is how long a reply may take to send before it counts towards maxUnreadBytes.
	unreadDelay = time.Second
	// maxUnreadBytes is 16 of the largest batches.
	maxUnreadBytes = 256 << 20
	// hangUpDelay is how long a command runs before its connection is watched. Most never are.
	hangUpDelay = 500 * time.Millisecond
)

// connection is one driver's socket. It runs one command at a time.
type connection struct {
	gateway *Gateway
	id      int32
	socket  net.Conn
	reader  *bufio.Reader
	// login is nil until the driver has logged in.
	login *login
}

func (g *Gateway) newConnection(socket net.Conn) *connection {
	return &connection{gateway: g, id: g.connections.Add(1), socket: socket, reader: bufio.NewReader(socket)}
}

// serve returns between two commands once accepting has ended, and at once when ctx has.
func (c *connection) serve(ctx, accepting context.Context) {
	observer := c.gateway.observer
	observer.connections.Add(ctx, 1)
	defer observer.connections.Add(ctx, -1)
	defer func() { _ = c.socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = c.socket.Close() })()
	defer func() {
		if failure := recover(); failure != nil {
			observer.logger.Error("a gateway connection panicked", "peer", c.peer(), "panic", failure, "stack", string(debug.Stack()))
		}
	}()

	for idleTimeout := firstMessageTimeout; ; idleTimeout = strangerTimeout {
		length, err := c.awaitMessage(accepting, idleTimeout)
		if errors.Is(err, io.EOF) || accepting.Err() != nil {
			return
		}
		if err == nil {
			err = c.exchange(ctx, length)
		}
		if err != nil {
			observer.logger.Debug("closing a gateway connection", "peer", c.peer(), "error", err)
			return
		}
	}
}

func (c *connection) peer() string { return c.socket.RemoteAddr().String() }

// awaitMessage returns the length of the next message, once its header has come.
func (c *connection) awaitMessage(accepting context.Context, idleTimeout time.Duration) (int, error) {
	limit, deadline := protocol.MaxMessageBytes, time.Time{}
	if c.login == nil {
		limit, deadline = smallBytes, time.Now().Add(idleTimeout)
	}
	_ = c.socket.SetDeadline(deadline) // It fails only on a closed socket, as the read then does.
	defer context.AfterFunc(accepting, func() { _ = c.socket.Close() })()
	header, err := c.reader.Peek(protocol.HeaderBytes)
	if err != nil {
		return 0, err
	}
	length := protocol.Length(header)
	if length < protocol.HeaderBytes || length > limit {
		return 0, fmt.Errorf("a message claims %d bytes, and the limit is %d", length, limit)
	}
	return length, nil
}

// exchange reads one message and answers it.
func (c *connection) exchange(ctx context.Context, length int) error {
	reply, err := c.handle(ctx, length)
	if err != nil || reply == nil {
		return err
	}
	return c.send(reply)
}

// handle returns the reply to the next message, or nil if that wants none.
func (c *connection) handle(ctx context.Context, length int) ([]byte, error) {
	// Small messages are bounded by the count of connections. So a commit never waits
	// for room, and a change stream holds none while it waits.
	if length > smallBytes {
		// Until the message has been read there is no command to refuse, so it waits in the socket.
		release, err := patiently(ctx, func(ctx context.Context) (func(), error) { return c.gateway.config.Budget.TakeMessage(ctx, length) })
		if err != nil {
			c.gateway.observer.warn("the gateway has no memory for a message", "peer", c.peer(), "bytes", length)
			return nil, err
		}
		defer release()
	}
	message, err := c.receive(length)
	if err != nil {
		return nil, err
	}
	request, err := protocol.Parse(message)
	var reply bson.Raw
	if failure, ok := errors.AsType[*protocol.Error](err); ok {
		reply = failure.Reply()
	} else if err != nil {
		return nil, err
	} else {
		reply = c.answer(ctx, request)
	}
	if request.Silent {
		return nil, nil
	}
	return request.Reply(reply), nil
}

func (c *connection) receive(length int) ([]byte, error) {
	message, start := make([]byte, length), time.Now()
	for chunk := range slices.Chunk(message, stallBytes) {
		_ = c.socket.SetDeadline(time.Now().Add(min(stallTimeout, transferTimeout-time.Since(start))))
		if _, err := io.ReadFull(c.reader, chunk); err != nil {
			return nil, err
		}
	}
	return message, nil
}

// send writes a reply. A reply's size is not known until it has been read from MongoDB, so
// the bound is on those that drivers leave unread, as frozen ones do: one too many loses its connection.
func (c *connection) send(reply []byte) error {
	_ = c.socket.SetDeadline(time.Now().Add(transferTimeout))
	if size := int64(len(reply)); size > smallBytes {
		unread := c.gateway.unread
		fits := make(chan bool, 1)
		slow := time.AfterFunc(unreadDelay, func() {
			room := unread.TryAcquire(size)
			if !room {
				_ = c.socket.Close()
			}
			fits <- room
		})
		defer func() {
			if !slow.Stop() && <-fits {
				unread.Release(size)
			}
		}()
	}
	_, err := c.socket.Write(reply)
	return err
}

// untilHangUp returns a context that also ends if the driver closes the connection.
// Nothing else may read the connection until stop has returned.
func (c *connection) untilHangUp(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	_ = c.socket.SetReadDeadline(time.Time{})
	done := make(chan struct{})
	watcher := time.AfterFunc(hangUpDelay, func() {
		defer close(done)
		if _, err := c.reader.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			cancel()
		}
	})
	return ctx, func() {
		if !watcher.Stop() {
			_ = c.socket.SetReadDeadline(time.Now())
			<-done
		}
		cancel()
	}
}
