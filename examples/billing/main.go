//go:build unix

// Billing runs an ordinary PyMongo job with a frozen leader, twice: connected directly,
// where it bills a customer twice, and through the gateway, where it does not. It starts
// its own MongoDB and service, and installs PyMongo in a temporary directory.
//
//	go run ./examples/billing
//
// billing.py is the job; the other files stage the fault.
package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/server"
)

// patience ends a run that has hung. A healthy one takes a small part of it.
const patience = 5 * time.Minute

//go:embed billing.py requirements.txt
var files embed.FS

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demonstrate(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "billing:", err)
		os.Exit(1)
	}
}

func demonstrate(ctx context.Context) (err error) {
	fmt.Println("Installing PyMongo, and starting MongoDB and leased")
	directory, err := os.MkdirTemp("", "leased-billing-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(directory)) }()
	if err := install(ctx, directory); err != nil {
		return err
	}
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

	fmt.Println("\nWith the lease, connected directly to MongoDB:")
	direct := scene{directory: directory, endpoint: endpoint, mongoURI: replicaSet.URI(), name: "direct"}
	if err := direct.play(ctx); err != nil {
		return err
	}
	fmt.Println("\nThe same job, connected through the gateway:")
	fenced := direct
	fenced.name = "fenced"
	fenced.throughGateway = true
	return fenced.play(ctx)
}

// install puts the job and a virtual environment for it in the directory.
func install(ctx context.Context, directory string) error {
	if err := os.CopyFS(directory, files); err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "sh", "-c",
		"python3 -m venv venv && venv/bin/pip install --quiet --disable-pip-version-check --requirement requirements.txt")
	command.Dir = directory
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("install PyMongo, which needs Python 3.10 or later with venv: %w\n%s", err, output)
	}
	return nil
}

// serve runs an instance with a gateway, through which the lease "fenced" may use its database.
func serve(ctx context.Context, uri string) (endpoint string, stop func() error, err error) {
	ctx, cancel := context.WithCancel(ctx)
	ready, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer cancel()
		ended <- server.Run(ctx, server.Config{
			MongoURI: uri, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", GatewayListen: "127.0.0.1:0",
			AllowWrite: []string{"fenced=fenced.*"},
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
