package testbed_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

// end is one side of a connection through a proxy.
type end struct {
	net.Conn
	t *testing.T
}

func connectThroughProxy(t *testing.T) (proxy *testbed.Proxy, caller, target end) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	proxy = testbed.StartProxy(t, listener.Addr().String())
	caller.t, target.t = t, t
	if caller.Conn, err = net.Dial("tcp", proxy.Address()); err != nil {
		t.Fatal(err)
	}
	if target.Conn, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = caller.Close(), target.Close() })
	return proxy, caller, target
}

func (e end) send(text string) {
	e.t.Helper()
	if _, err := io.WriteString(e, text); err != nil {
		e.t.Fatal(err)
	}
}

func (e end) receives(want string) {
	e.t.Helper()
	_ = e.SetReadDeadline(time.Now().Add(time.Minute))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(e, got); string(got) != want {
		e.t.Fatalf("received %q (%v), want %q", got, err, want)
	}
}

func (e end) hearsNothing() {
	e.t.Helper()
	_ = e.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
	if size, err := e.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		e.t.Fatalf("read %d bytes, %v", size, err)
	}
}

func (e end) isHungUpOn() {
	e.t.Helper()
	_ = e.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(e); errors.Is(err, os.ErrDeadlineExceeded) {
		e.t.Fatal("the connection is still open")
	}
}

func TestACutHidesEvenAHangUp(t *testing.T) {
	proxy, caller, target := connectThroughProxy(t)
	proxy.Cut()
	caller.send("lost")
	_ = caller.Close()
	target.hearsNothing()
	proxy.Heal()
	target.isHungUpOn()
}

func TestDroppedRepliesLetRequestsThrough(t *testing.T) {
	proxy, caller, target := connectThroughProxy(t)
	proxy.DropReplies()
	caller.send("request")
	target.receives("request")
	target.send("reply")
	caller.hearsNothing()
	proxy.ResetConnections()
	caller.isHungUpOn()
}

func TestHeldRequestsArriveAfterTheCallerHasGone(t *testing.T) {
	proxy, caller, target := connectThroughProxy(t)
	proxy.HoldRequests()
	caller.send("late")
	_ = caller.Close()
	target.hearsNothing()
	proxy.Heal()
	target.receives("late")
	target.isHungUpOn()
}

func TestDelayedRepliesKeepTheirOrder(t *testing.T) {
	proxy, caller, target := connectThroughProxy(t)
	proxy.DelayReplies(time.Hour)
	target.send("one")
	caller.hearsNothing()
	target.send("two")
	proxy.DelayReplies(time.Millisecond)
	caller.receives("onetwo")
}
