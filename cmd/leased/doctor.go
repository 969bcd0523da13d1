package main

import (
	"context"
	"errors"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/store/mongodb/doctor"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "check that a MongoDB deployment can keep the guarantees",
		Description: `Prints one line for each check, and what to change. It changes no data. Run it as the
service's own MongoDB user. It exits 1 if a check fails, and 0 if there are only warnings.

Examples:
  leased doctor --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0'
  leased doctor --mongo-uri-file /run/secrets/mongo-uri --database leased`,
		Flags:  mongoFlags(),
		Before: refuseArguments,
		Action: func(ctx context.Context, command *cli.Command) error {
			uri, err := mongoURI(command)
			if err != nil {
				return err
			}
			report, err := doctor.Examine(ctx, uri, database(command))
			if err != nil {
				return err
			}
			if err := report.Print(os.Stdout); err != nil {
				return err
			}
			if report.Failed() {
				return errors.New("this deployment cannot keep the guarantees until the lines marked FAIL are put right")
			}
			return nil
		},
	}
}
