package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/dev/localmongo"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/wire"
	"github.com/leasedhq/leased/server"
)

func devCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "run an instance on a MongoDB of its own, with no set-up",
		Description: `Starts a private one-member replica set and serves on it, on loopback only. Any lease
may write any collection of yours. The data survives restarts, and is switched to the
newest stored format. The gateway is on: 'leasectl uri' prints a tenure's connection string.
So is the HTTP/JSON API, at the status page's address.

It runs the mongod that LEASED_MONGOD names, else the one on PATH. If there is none it
installs MongoDB 8.0 in your cache directory, once.

Examples:
  leased dev
  leased dev --data-dir ./data --listen 127.0.0.1:7430 --http-listen 127.0.0.1:7431`,
		Flags: append([]cli.Flag{
			fileFlag("data-dir", "`DIR` for MongoDB's data (default: leased/dev in your cache directory)"),
		}, instanceFlags()...),
		Before: refuseArguments,
		Action: dev,
	}
}

func dev(ctx context.Context, command *cli.Command) error {
	config, err := instanceConfig(command)
	if err != nil {
		return err
	}
	for _, flag := range []string{"listen", "http-listen", "gateway-listen"} {
		if text := command.String(flag); text != "" {
			if address, err := net.ResolveTCPAddr("tcp", text); err != nil || !address.IP.IsLoopback() {
				return usage(command, "--%s must be a loopback address such as 127.0.0.1:7430, not %q; to accept other hosts, run 'leased serve'", flag, text)
			}
		}
	}
	dir := command.String("data-dir")
	if dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("nowhere to keep the data (%w): give --data-dir", err)
		}
		dir = filepath.Join(cache, "leased", "dev")
	}

	set, err := localmongo.Start(ctx, localmongo.Options{Dir: dir, Progress: os.Stderr})
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	config.MongoURI = set.URI()
	if _, err := upgrade(ctx, config.MongoURI, database(command)); err != nil && !errors.Is(err, mongodb.ErrNoDatabase) {
		if ctx.Err() != nil {
			return set.Stop()
		}
		return errors.Join(err, set.Stop())
	}
	config.GatewayListen = cmp.Or(config.GatewayListen, "127.0.0.1:0")
	config.HTTPAPI = true
	config.AllowWrite = []string{"*=*.*"}
	config.OnReady = func(address, httpAddress string) { welcome(address, httpAddress, set.URI(), dir) }
	return errors.Join(serveWhileAlive(ctx, config, set.Members()[0]), set.Stop())
}

// serveWhileAlive gives up when mongod dies, since nobody else would restart it.
func serveWhileAlive(ctx context.Context, config server.Config, mongod *localmongo.Member) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- runInstance(ctx, config) }()
	select {
	case err := <-ended:
		return err
	case <-mongod.Exited():
		// A service manager may signal both processes at once.
		stopping := ctx.Err() != nil
		cancel()
		if err := <-ended; stopping {
			return err
		}
		return mongod.Failure()
	}
}

func welcome(address, httpAddress, uri, dir string) {
	leasectl := "leasectl"
	if _, err := exec.LookPath(leasectl); err != nil {
		if _, err := os.Stat(filepath.Join("cmd", "leasectl")); err == nil {
			leasectl = "go run ./cmd/leasectl"
		}
	}
	if address != wire.DefaultEndpoint {
		leasectl += " --endpoints " + address
	}
	fmt.Printf(`
leased is ready. Ctrl-C stops it.

  gRPC         %s
  Status page  http://%s/
  HTTP/JSON    http://%s/openapi.json
  MongoDB      %s
  Data         %s

Try this in another terminal:

  %s acquire demo --ttl 5m

`, address, httpAddress, httpAddress, uri, dir, leasectl)
}
