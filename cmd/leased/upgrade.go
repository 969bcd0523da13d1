package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/urfave/cli/v3"
	metric "go.opentelemetry.io/otel/metric/noop"
	trace "go.opentelemetry.io/otel/trace/noop"

	"github.com/leasedhq/leased/internal/service/telemetry"
	"github.com/leasedhq/leased/internal/store/mongodb"
)

func upgradeCommand() *cli.Command {
	return &cli.Command{
		Name:  "upgrade",
		Usage: "switch the database to stored format 2, once every instance has been replaced",
		Description: `The gateway needs format 2. Instances of this version keep serving during the switch, and
holders keep their leases. Older instances cannot use the database afterwards, and there
is no way back. It is safe to interrupt and to run again.

It exits 0 if the database has format 2, whether or not it had before. It exits 1 while an
older instance is running, and if it did not finish.

Examples:
  leased upgrade --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0'
  leased upgrade --mongo-uri-file /run/secrets/mongo-uri --database leased`,
		Flags:  mongoFlags(),
		Before: refuseArguments,
		Action: func(ctx context.Context, command *cli.Command) error {
			uri, err := mongoURI(command)
			if err != nil {
				return err
			}
			switched, err := upgrade(ctx, uri, database(command))
			if err != nil {
				return err
			}
			if switched {
				fmt.Printf("Database %q has been switched to format 2. Running instances need no restart.\n", database(command))
			} else {
				fmt.Printf("Database %q already has format 2.\n", database(command))
			}
			return nil
		},
	}
}

func upgrade(ctx context.Context, uri, database string) (bool, error) {
	recorder, err := telemetry.New(metric.NewMeterProvider(), trace.NewTracerProvider(), slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		return false, err
	}
	return mongodb.Upgrade(ctx, mongodb.Config{URI: uri, Database: database, Telemetry: recorder})
}
