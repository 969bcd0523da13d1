// Standby is an HTTP server of which one copy is active and the others redirect
// to it. Run `leased dev`, and then this in several terminals:
//
//	go run ./examples/standby
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasedhq/leased/client"
)

const leaseName = "examples/standby"

func main() {
	endpoints := flag.String("endpoints", "127.0.0.1:7420", "the service's instances, separated by commas")
	listen := flag.String("listen", "127.0.0.1:0", "this copy's HTTP address")
	ttl := flag.Duration("ttl", 5*time.Second, "how long a dead copy stays active")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*endpoints, ","), *listen, *ttl)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

type node struct {
	url string
	// lease is set while this copy is active.
	lease atomic.Pointer[client.Lease]
	// activeURL is what the active copy advertises, or empty.
	activeURL atomic.Value
}

func run(ctx context.Context, endpoints []string, listen string, ttl time.Duration) error {
	leases, err := client.New(endpoints)
	if err != nil {
		return err
	}
	defer leases.Close()
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	n := &node{url: "http://" + listener.Addr().String()}
	log.Println("serving on", n.url)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return leases.Lead(ctx, leaseName, n.beActive,
			client.Holder("standby-example"), client.Value(n.url), client.TTL(ttl), client.OnStatus(logStatus))
	})
	group.Go(func() error { return n.follow(ctx, leases) })
	group.Go(func() error {
		server := &http.Server{Handler: n, ReadHeaderTimeout: 5 * time.Second}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

func logStatus(status client.Status, err error) {
	if err != nil {
		log.Println(err)
		return
	}
	log.Println(status)
}

func (n *node) beActive(ctx context.Context, lease *client.Lease) error {
	n.lease.Store(lease)
	<-ctx.Done()
	n.lease.Store(nil)
	log.Println("stepping down:", context.Cause(ctx))
	return ctx.Err()
}

func (n *node) follow(ctx context.Context, leases *client.Client) error {
	for leader, err := range leases.Follow(ctx, leaseName) {
		if err != nil {
			return err
		}
		n.activeURL.Store(leader.Value)
	}
	return nil
}

func (n *node) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	activeURL, _ := n.activeURL.Load().(string)
	switch lease := n.lease.Load(); {
	case lease != nil:
		fmt.Fprintf(response, "%s is active with generation %d\n", n.url, lease.Generation())
	case activeURL != "" && activeURL != n.url:
		http.Redirect(response, request, activeURL+request.URL.RequestURI(), http.StatusTemporaryRedirect)
	default:
		http.Error(response, "no copy is active", http.StatusServiceUnavailable)
	}
}
