//go:build unix

// Settlement settles 100,000 payments with three worker processes while their
// leaders are killed and frozen, and then reads MongoDB to verify that every
// payment was settled exactly once. It starts its own MongoDB and service.
//
//	go run ./examples/settlement
//
// worker.go is the part to copy; the other files stage the faults.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/server"
)

// patience ends a run that has hung. A healthy one takes a small part of it.
const patience = 5 * time.Minute

func main() {
	name := flag.String("worker", "", "run as the worker of this name; the example passes this to itself")
	endpoint := flag.String("endpoint", "", "the service's address, for a worker")
	uri := flag.String("mongo-uri", "", "MongoDB's address, for a worker")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *name != "" {
		err = work(ctx, *name, *endpoint, *uri)
	} else {
		err = demonstrate(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "settlement:", err)
		os.Exit(1)
	}
}

func demonstrate(ctx context.Context) (err error) {
	fmt.Println("Starting MongoDB and leased")
	replicaSet, err := localmongo.Start(ctx, localmongo.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, replicaSet.Stop()) }()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	endpoint, stopService, err := serve(ctx, replicaSet.URI())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopService()) }()
	bank, err := openBank(replicaSet.URI())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bank.Client().Disconnect(context.WithoutCancel(ctx))) }()

	fmt.Printf("Creating %d payments\n", paymentCount)
	if err := createPayments(ctx, bank); err != nil {
		return err
	}
	if err := direct(ctx, endpoint, replicaSet.URI()); err != nil {
		return err
	}
	return verify(ctx, bank)
}

// serve runs an instance that lets the settlement lease write to the bank.
func serve(ctx context.Context, uri string) (endpoint string, stop func() error, err error) {
	ctx, cancel := context.WithCancel(ctx)
	ready, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer cancel()
		ended <- server.Run(ctx, server.Config{
			MongoURI: uri, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0",
			AllowWrite: []string{leaseName + "=bank.*"},
			Logger:     slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
			OnReady:    func(address, _ string) { ready <- address },
		})
	}()
	select {
	case endpoint = <-ready:
		return endpoint, func() error { cancel(); return <-ended }, nil
	case err = <-ended:
		return "", nil, cmp.Or(err, ctx.Err())
	}
}

// openBank reads with majority concern, so that it sees every acknowledged write
// and none that a MongoDB failover could undo.
func openBank(uri string) (*mongo.Database, error) {
	connection, err := mongo.Connect(options.Client().ApplyURI(uri).SetReadConcern(readconcern.Majority()))
	if err != nil {
		return nil, err
	}
	return connection.Database("bank"), nil
}
