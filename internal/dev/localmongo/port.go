package localmongo

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// These ports lie below the range from which kernels serve outgoing connections
// and listeners on port 0, so none is taken by chance while its server is down.
const (
	firstPort    = 12000
	lastPort     = 26999
	portAttempts = 200
)

// Port is a loopback TCP port set aside for a server in another process.
//
// The reservation is a UDP socket with the same number. It keeps every other
// caller of ReservePort on this machine away, does not hinder the TCP listener,
// lasts across that server's restarts and vanishes with this process.
type Port struct {
	number int
	claim  net.PacketConn
}

// ReservePort sets a free port aside until Release.
func ReservePort() (*Port, error) {
	return reservePort(0)
}

// reservePort tries preferred first, unless it is zero.
func reservePort(preferred int) (*Port, error) {
	var err error
	for attempt := range portAttempts {
		port := &Port{number: preferred}
		if attempt > 0 || preferred == 0 {
			port.number = firstPort + rand.IntN(lastPort-firstPort+1)
		}
		if port.claim, err = net.ListenPacket("udp4", port.Address()); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp4", port.Address()); err == nil {
			_ = listener.Close()
			return port, nil
		}
		port.Release()
	}
	return nil, errors.Join(errors.New("found no free port on 127.0.0.1"), err)
}

// Address is the port as 127.0.0.1:NUMBER.
func (p *Port) Address() string { return "127.0.0.1:" + strconv.Itoa(p.number) }

// Release lets others reserve the port.
func (p *Port) Release() { _ = p.claim.Close() }
