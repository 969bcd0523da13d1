package main

import (
	"context"

	"github.com/urfave/cli/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl"
)

func adminCommands() []*cli.Command {
	return []*cli.Command{handoverCommand(), revokeCommand(), disableCommand(), enableCommand(), forgetJobCommand(), retireJobCommand(), purgeCommand()}
}

func reasonFlag() cli.Flag {
	return &cli.StringFlag{Name: "reason", Usage: "`TEXT` for the history"}
}

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name: "revoke", ArgsUsage: "NAME", Usage: "end a tenure and its writes at once",
		Description: `The successor waits until the old holder has released the lease or reached its deadline.

Example:
  leasectl revoke billing --generation 7 --reason 'bad deploy' --ban 1h`,
		Flags: []cli.Flag{
			reasonFlag(),
			generationFlag("revoke only generation `N`, and exit 3 if it is not current"),
			durationFlag("ban", "", "refuse this holder label for this `DURATION`; at most 30d"),
			&cli.BoolFlag{Name: "force", Usage: "let the successor start at once, despite an at-least, while the old holder may still be working"},
		},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.Revoke(ctx, &leasedv1.RevokeRequest{
				Name: name, Reason: command.String("reason"), Generation: command.Int64("generation"),
				Ban: durationpb.New(duration(command, "ban")), Force: command.Bool("force"),
			})
		}),
	}
}

func disableCommand() *cli.Command {
	return &cli.Command{
		Name: "disable", ArgsUsage: "NAME", Usage: "stop grants of a name",
		Description: `The current tenure goes on; revoke ends it.

Example:
  leasectl disable billing --reason 'schema migration'`,
		Flags: []cli.Flag{&cli.StringFlag{Name: "reason", Usage: "`TEXT` for the callers that are refused"}},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.Disable(ctx, name, command.String("reason"))
		}),
	}
}

func enableCommand() *cli.Command {
	return &cli.Command{
		Name: "enable", ArgsUsage: "NAME", Usage: "allow grants of a name again, and lift its bans",
		Description: `Example:
  leasectl enable billing --reason 'migration done'`,
		Flags: []cli.Flag{reasonFlag()},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.Enable(ctx, name, command.String("reason"))
		}),
	}
}

func forgetJobCommand() *cli.Command {
	return &cli.Command{
		Name: "forget-job", ArgsUsage: "NAME KEY", Usage: "let a completed job run again",
		Description: `It also gives a slot its tries back. history shows the keys.

Example:
  leasectl forget-job backup 2026-05-29 --reason 'the input was corrected'`,
		Flags: []cli.Flag{reasonFlag()},
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			if err := expectArguments(command, "NAME", "KEY"); err != nil {
				return err
			}
			return session.ForgetJob(ctx, command.Args().Get(0), command.Args().Get(1), command.String("reason"))
		}),
	}
}

func purgeCommand() *cli.Command {
	return &cli.Command{
		Name: "purge", ArgsUsage: "--idle DURATION", Usage: "remove leases that nobody uses",
		Description: `Their generations go on rising if they are used again. Disabled leases, bans,
scheduled jobs, job keys and history stay.

Example:
  leasectl purge --idle 30d --prefix orders/`,
		Flags: []cli.Flag{durationFlag("idle", "", "only leases that have been free and unchanged for this `DURATION`"), prefixFlag()},
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			if err := expectArguments(command); err != nil {
				return err
			}
			if !command.IsSet("idle") {
				return usagef(command, "--idle is required")
			}
			return session.Purge(ctx, command.String("prefix"), duration(command, "idle"))
		}),
	}
}
