package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

func handoverCommand() *cli.Command {
	return &cli.Command{
		Name: "handover", ArgsUsage: "NAME --to HOLDER", Usage: "have the leader make way for a chosen waiter",
		Description: `HOLDER must be waiting for the lease; get lists the queue. It moves to the front,
and the leader is asked to stop. The leader can write until it has released, and is
revoked if that takes longer than --grace. The command returns once HOLDER leads.
The handover goes on if the command is interrupted.

Exit codes: 0 HOLDER leads; 75 it is not waiting, it has left, or another leads.

Example:
  leasectl handover billing --to host-b --reason 'patching host-a'`,
		Flags: []cli.Flag{
			requiredText("to", "the `HOLDER` label of the waiter that is to lead"),
			durationFlag("grace", wire.DefaultHandoverGrace.String(), "the leader's `DURATION` to stop, from when its next renewal is due; at most 1h"),
			reasonFlag(),
		},
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			if !command.IsSet("to") {
				return usagef(command, "--to is required")
			}
			return session.Handover(ctx, name, command.String("to"), command.String("reason"), duration(command, "grace"))
		}),
	}
}
