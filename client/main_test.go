package client_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/server"
)

// stopService is replaced once the service has started.
var stopService = func() error { return nil }

func TestMain(m *testing.M) {
	m.Run()
	if err := stopService(); err != nil {
		log.Fatal(err)
	}
}

// serviceEndpoints starts the real service that the examples share. They have no
// testing.T to give to leasedtest.
var serviceEndpoints = sync.OnceValue(func() []string {
	ctx, cancel := context.WithCancel(context.Background())
	replicaSet, err := localmongo.Start(ctx, localmongo.Options{Progress: os.Stderr})
	if err != nil {
		log.Fatal(err)
	}
	ready, ended := make(chan string, 1), make(chan error, 1)
	stopService = func() error {
		cancel()
		return errors.Join(<-ended, replicaSet.Stop())
	}
	go func() {
		ended <- server.Run(ctx, server.Config{
			MongoURI: replicaSet.URI(), Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", AllowWrite: []string{"*=bank.*"},
			Logger: slog.New(slog.DiscardHandler), OnReady: func(address, _ string) { ready <- address },
		})
	}()
	select {
	case address := <-ready:
		return []string{address}
	case err := <-ended:
		log.Fatal(errors.Join(err, replicaSet.Stop()))
		return nil
	}
})

func connect() *client.Client {
	c, err := client.New(serviceEndpoints())
	if err != nil {
		log.Fatal(err)
	}
	return c
}
