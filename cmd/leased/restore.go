package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/store/mongodb"
)

func afterRestoreCommand() *cli.Command {
	return &cli.Command{
		Name:  "after-restore",
		Usage: "make a database that was restored from a backup safe to serve from",
		Description: `A backup does not know the generations that were granted after it was taken. This ends
every tenure and raises every generation past those, to at least the present time in
microseconds. Stop all instances before the restore, and start them after this. It is safe
to run again.

Examples:
  leased after-restore --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0'
  leased after-restore --mongo-uri-file /run/secrets/mongo-uri --above 4000000000000000`,
		Flags: append(mongoFlags(), &cli.Int64Flag{
			Name: "above", Usage: "also raise every generation above `N`, the highest that you know was granted",
			Sources: variable("above"), HideDefault: true, Config: cli.IntegerConfig{Base: 10},
		}),
		Before: refuseArguments,
		Action: func(ctx context.Context, command *cli.Command) error {
			uri, err := mongoURI(command)
			if err != nil {
				return err
			}
			above := command.Int64("above")
			if above < 0 {
				return usage(command, "--above must not be negative")
			}
			restored, err := mongodb.AfterRestore(ctx, uri, database(command), above)
			if err != nil {
				return err
			}
			fmt.Printf("Database %q: leases raised: %d, tenures ended: %d.\nEvery new generation will be above %d. Instances may start now.\n",
				database(command), restored.Leases, restored.Ended, restored.Floor)
			if restored.Leases == 0 {
				fmt.Fprintln(os.Stderr, "leased: that database held no lease; check that --database names the one that you restored")
			}
			return nil
		},
	}
}
