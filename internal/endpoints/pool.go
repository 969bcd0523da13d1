// Package endpoints decides which instance gets a call and what happens when it
// does not answer. The Go client and leasectl share it.
//
// Instances are preferred in an order hashed from the lease's name, so that one
// lease's traffic meets in one place. An instance that fails goes to the back
// until its health check passes again. The package does not make a request safe
// to repeat: that takes a request id, which is the caller's to set.
package endpoints

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/leasedhq/leased/internal/wire"
)

// maxInstances lets a call remember the instances that it has tried in one word.
const maxInstances = 64

// Config says how to connect. The zero value is plain text with no credential.
type Config struct {
	TLS *tls.Config
	// Credential is a bearer credential. Without TLS it is sent to loopback only.
	Credential string
	// DialOptions are applied last.
	DialOptions []grpc.DialOption
}

// Pool holds one connection to each instance. It is safe for concurrent use.
type Pool struct {
	instances []*instance
	open      context.Context
	shut      context.CancelFunc
	monitors  sync.WaitGroup
}

// Dial checks the addresses, each HOST:PORT. It connects on first use.
func Dial(addresses []string, config Config) (*Pool, error) {
	if err := check(addresses, config); err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	options := append(wire.DialOptions(), grpc.WithTransportCredentials(transport), grpc.WithDisableServiceConfig())
	if config.Credential != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + config.Credential}))
	}
	options = append(options, config.DialOptions...)

	pool := &Pool{}
	pool.open, pool.shut = context.WithCancel(context.Background())
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		added := &instance{address: address, options: options, seed: hash(fnvOffset, address)}
		if err := added.connect(); err != nil {
			pool.Close()
			return nil, err
		}
		pool.instances = append(pool.instances, added)
		pool.monitors.Go(func() { added.monitor(pool.open) })
	}
	return pool, nil
}

// Close ends every call with ErrClosed. It is safe to repeat.
func (p *Pool) Close() {
	p.shut()
	p.monitors.Wait()
	for _, instance := range p.instances {
		// The only error is for a connection that is closed already.
		_ = instance.current.Load().channel.Close()
	}
}

// pick returns the index of the best instance outside the set tried: the highest
// in the key's order that has not failed, or else the one that failed longest ago.
func (p *Pool) pick(key string, tried uint64) int {
	if len(p.instances) == 1 {
		return 0
	}
	best := -1
	var bestFailure int64
	var bestScore uint64
	for index, instance := range p.instances {
		if tried&(1<<index) != 0 {
			continue
		}
		failure := instance.failedAt.Load()
		score := mix(hash(instance.seed, key))
		if best < 0 || failure < bestFailure || failure == bestFailure && score > bestScore {
			best = index
			bestFailure = failure
			bestScore = score
		}
	}
	return best
}

const (
	fnvOffset = 14695981039346656037
	fnvPrime  = 1099511628211
)

// hash continues an FNV-1a hash. Every process must get the same order, which
// rules out hash/maphash, and hash/fnv cannot continue from a stored sum.
func hash(sum uint64, text string) uint64 {
	for index := range len(text) {
		sum = (sum ^ uint64(text[index])) * fnvPrime
	}
	return sum
}

// mix carries a difference in the last bytes, as between numbered shards, into
// the high bits that decide the order.
func mix(sum uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	sum = (sum ^ sum>>32) * goldenRatio
	return (sum ^ sum>>32) * goldenRatio
}

func check(addresses []string, config Config) error {
	if len(addresses) == 0 || len(addresses) > maxInstances {
		return fmt.Errorf("give from 1 to %d endpoints, such as %s, not %d", maxInstances, wire.DefaultEndpoint, len(addresses))
	}
	if strings.ContainsFunc(config.Credential, func(character rune) bool { return character <= ' ' || character > '~' }) {
		return errors.New("the credential must be printable ASCII with no spaces or line breaks")
	}
	for _, address := range addresses {
		host, port, err := net.SplitHostPort(address)
		number, _ := strconv.Atoi(port)
		if err != nil || host == "" || strings.ContainsAny(host, "/@, \t\r\n") || number < 1 || number > 65535 {
			return fmt.Errorf("endpoint %q must be HOST:PORT, such as %s", address, wire.DefaultEndpoint)
		}
		if config.Credential != "" && config.TLS == nil && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return fmt.Errorf("the credential would travel to %s in plain text: turn on TLS", address)
		}
	}
	return nil
}

// bearer is the metadata that carries a credential.
type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

// RequireTransportSecurity is false because Dial has its own rule, which allows loopback.
func (bearer) RequireTransportSecurity() bool { return false }
