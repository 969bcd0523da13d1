package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

func jobsCommand() *cli.Command {
	return &cli.Command{
		Name: "jobs", ArgsUsage: "[NAME | --prefix TEXT]", Usage: "show the scheduled jobs, and why any has not run",
		Description: `A job is listed once it has run under cron, --schedule or --once-per. With a NAME,
its latest tries and what operators did are shown too.

Examples:
  leasectl jobs --prefix reports/ --check
  leasectl jobs backup`,
		Flags: []cli.Flag{prefixFlag(), &cli.BoolFlag{Name: "check", Usage: "exit 1 if a job is overdue"}},
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			if !command.Args().Present() {
				return session.Jobs(ctx, command.String("prefix"), command.Bool("check"))
			}
			if command.IsSet("prefix") || command.NArg() > 1 {
				return usagef(command, "give one NAME, --prefix or neither")
			}
			if err := wire.CheckName(command.Args().First()); err != nil {
				return err
			}
			return session.Job(ctx, command.Args().First(), command.Bool("check"))
		}),
	}
}

func retireJobCommand() *cli.Command {
	return &cli.Command{
		Name: "retire-job", ArgsUsage: "NAME", Usage: "stop expecting a scheduled job to run",
		Description: `Stop it on every host first: its next run would declare it again. Completed job
keys and history stay.

Example:
  leasectl retire-job backup --reason 'replaced by snapshots'`,
		Flags: []cli.Flag{reasonFlag()},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.RetireJob(ctx, name, command.String("reason"))
		}),
	}
}
