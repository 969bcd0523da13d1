package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
)

// Connections past these bounds wait in the kernel's backlog.
const (
	maxGRPCConnections = 16384
	maxHTTPConnections = 1024
	// Over HTTP/1.1 each call in progress needs a connection of its own.
	maxHTTPAPIConnections = 16384
)

func listenHTTP(config Config) (net.Listener, error) {
	if !config.HTTPAPI {
		return listen(config, "--http-listen", config.HTTPListen, maxHTTPConnections)
	}
	// This finds a waiter whose host has vanished in 20 s, as gRPC's pings do.
	probes := net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 5}
	return listenWith(net.ListenConfig{KeepAliveConfig: probes}, config, "--http-listen", config.HTTPListen, maxHTTPAPIConnections)
}

// listen binds the address that a flag gave.
func listen(config Config, flag, address string, maxConnections int) (net.Listener, error) {
	return listenWith(net.ListenConfig{}, config, flag, address, maxConnections)
}

func listenWith(sockets net.ListenConfig, config Config, flag, address string, maxConnections int) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s needs HOST:PORT: %w", flag, err)
	}
	if err := checkExposure(config, resolved.IP); err != nil {
		return nil, fmt.Errorf("%s %s %w", flag, address, err)
	}
	listener, err := sockets.Listen(context.Background(), "tcp", resolved.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use, perhaps by another leased: stop that program, or choose another address with %s", address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// checkExposure refuses to let other hosts reach an unprotected service.
func checkExposure(config Config, ip net.IP) error {
	var missing []string
	if config.TLSCert == "" {
		missing = append(missing, "TLS (--tls-cert and --tls-key)")
	}
	if !config.authenticates() {
		missing = append(missing, "authentication (--auth-file or --tls-client-ca)")
	}
	if len(missing) == 0 || ip.IsLoopback() || config.Insecure {
		return nil
	}
	return fmt.Errorf("is beyond loopback, so it needs %s; on a network that you trust, pass --insecure instead", strings.Join(missing, " and "))
}
