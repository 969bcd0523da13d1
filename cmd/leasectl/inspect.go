package main

import (
	"context"

	"github.com/urfave/cli/v3"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

func inspectCommands() []*cli.Command {
	return []*cli.Command{getCommand(), listCommand(), jobsCommand(), historyCommand(), watchCommand()}
}

func prefixFlag() cli.Flag {
	return &cli.StringFlag{Name: "prefix", Usage: "only the names that begin with this `TEXT`"}
}

func getCommand() *cli.Command {
	return &cli.Command{
		Name: "get", ArgsUsage: "NAME", Usage: "show a lease's holder, age, time left and queue, or its seats",
		Description: `Examples:
  leasectl get billing
  leasectl get billing -o json | jq -r .state.lease.value`,
		Action: onName(func(ctx context.Context, _ *cli.Command, session *leasectl.Session, name string) error {
			return session.Get(ctx, name)
		}),
	}
}

func listCommand() *cli.Command {
	return &cli.Command{
		Name: "list", Usage: "show the leases, in name order",
		Description: `Example:
  leasectl list --prefix settlement/ --active`,
		Flags: []cli.Flag{
			prefixFlag(),
			&cli.BoolFlag{Name: "active", Usage: "leave out leases that are free, enabled and have no queue"},
		},
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			if err := expectArguments(command); err != nil {
				return err
			}
			return session.List(ctx, command.String("prefix"), command.Bool("active"))
		}),
	}
}

func historyCommand() *cli.Command {
	return &cli.Command{
		Name: "history", ArgsUsage: "NAME", Usage: "show who held a lease, how their work ended and what operators did, newest first",
		Description: `Example:
  leasectl history billing --limit 10`,
		Flags: []cli.Flag{
			&cli.Int32Flag{Name: "limit", Usage: "show at most `N` tenures", Value: wire.MaxPageSize, Config: cli.IntegerConfig{Base: 10}},
		},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.History(ctx, name, command.Int32("limit"))
		}),
	}
}

func watchCommand() *cli.Command {
	return &cli.Command{
		Name: "watch", ArgsUsage: "(NAME | --prefix TEXT)", Usage: "show leases as they are, then every change",
		Description: `Runs until it is interrupted, and resumes by itself when an instance goes away.

Examples:
  leasectl watch billing
  leasectl watch --prefix '' -o json`,
		Flags: []cli.Flag{
			prefixFlag(),
			&cli.StringFlag{Name: "cursor", Usage: "resume after the event that had this `CURSOR`"},
		},
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			if command.Args().Present() == command.IsSet("prefix") || command.NArg() > 1 {
				return usagef(command, "give one NAME or --prefix; --prefix '' watches every lease")
			}
			name := command.Args().First()
			if err := wire.CheckName(name); err != nil && command.Args().Present() {
				return err
			}
			return session.Watch(ctx, &leasedv1.WatchRequest{Name: name, Prefix: command.String("prefix"), Cursor: command.String("cursor")})
		}),
	}
}
