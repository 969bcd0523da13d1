package testbed

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

// pendingChunks bounds what one direction of a connection holds back. Beyond it the
// sender blocks, as it would on a real network.
const pendingChunks = 1024

// Proxy relays TCP on loopback and breaks it on demand. A fault applies to open and
// new connections alike, until Heal.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mutex             sync.Mutex
	requests, replies fault
	changed           chan struct{} // closed and replaced when a fault changes
	links             map[*link]struct{}
}

// fault is what happens to the bytes that travel in one direction.
type fault struct {
	drop, hold bool
	delay      time.Duration
}

// link is one relayed connection.
type link struct {
	reset context.CancelFunc
	// damaged is set once bytes were dropped. The stream cannot go on after that.
	damaged bool
}

// chunk is the result of one read. One without data is the end of the stream.
type chunk struct {
	data    []byte
	arrived time.Time
}

// StartProxy relays connections to target until the test ends. A MongoDB URI that
// goes through it needs directConnection=true, or the driver finds its way around.
func StartProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, changed: make(chan struct{}), links: map[*link]struct{}{}}
	ctx, cancel := context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.relay(ctx, caller) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		cancel()
		p.running.Wait()
	})
	return p
}

// Address is where to connect instead of the target.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Cut silently drops everything in both directions. Neither end sees an error.
func (p *Proxy) Cut() { p.change(func() { p.requests.drop, p.replies.drop = true, true }) }

// DropReplies lets requests through and silently drops what the target sends.
func (p *Proxy) DropReplies() { p.change(func() { p.replies.drop = true }) }

// DelayReplies makes everything that the target sends arrive that much later.
func (p *Proxy) DelayReplies(delay time.Duration) { p.change(func() { p.replies.delay = delay }) }

// HoldRequests keeps back what callers send. Heal delivers it, even if the caller has
// hung up by then.
func (p *Proxy) HoldRequests() { p.change(func() { p.requests.hold = true }) }

// Heal ends every fault, and closes the connections that lost bytes to one.
func (p *Proxy) Heal() {
	p.change(func() {
		p.requests, p.replies = fault{}, fault{}
		for link := range p.links {
			if link.damaged {
				link.reset()
			}
		}
	})
}

// ResetConnections closes every open connection and forgets what it held back.
func (p *Proxy) ResetConnections() {
	p.change(func() {
		for link := range p.links {
			link.reset()
		}
	})
}

func (p *Proxy) change(apply func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	apply()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Proxy) relay(ctx context.Context, caller net.Conn) {
	ctx, reset := context.WithCancel(ctx)
	l := &link{reset: reset}
	p.change(func() { p.links[l] = struct{}{} })
	defer p.change(func() { delete(p.links, l) })
	defer reset()

	context.AfterFunc(ctx, func() { _ = caller.Close() })
	target, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = target.Close() })

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(ctx, l, &p.requests, caller, target) })
	directions.Go(func() { p.forward(ctx, l, &p.replies, target, caller) })
	directions.Wait()
}

// forward reads ahead of its writes, so that delays overlap and do not add up.
func (p *Proxy) forward(ctx context.Context, l *link, direction *fault, from, to net.Conn) {
	chunks := make(chan chunk, pendingChunks)
	p.running.Go(func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for {
			size, err := from.Read(buffer)
			chunks <- chunk{data: bytes.Clone(buffer[:size]), arrived: time.Now()}
			if err != nil {
				return
			}
		}
	})
	for next := range chunks {
		switch {
		case !p.admit(ctx, l, direction, next):
		case len(next.data) == 0:
			_ = to.(*net.TCPConn).CloseWrite()
		default:
			// A failure also ends the reads from that side, which pass it on.
			_, _ = to.Write(next.data)
		}
	}
}

// admit waits until a chunk is due, and reports whether it is to be delivered.
func (p *Proxy) admit(ctx context.Context, l *link, direction *fault, next chunk) bool {
	for ctx.Err() == nil {
		p.mutex.Lock()
		now, changed := *direction, p.changed
		l.damaged = l.damaged || now.drop
		p.mutex.Unlock()

		if now.drop {
			// The other end must not learn of a hang-up before the network heals.
			if len(next.data) == 0 {
				<-ctx.Done()
			}
			return false
		}
		var due <-chan time.Time
		if !now.hold {
			wait := time.Until(next.arrived.Add(now.delay))
			if wait <= 0 {
				return ctx.Err() == nil
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
