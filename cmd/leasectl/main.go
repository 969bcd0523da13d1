// Command leasectl takes, inspects and administers leases, makes fenced writes,
// and runs a command while holding a lease.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/cli/leasectl/display"
	"github.com/leasedhq/leased/internal/cli/supervise"
	"github.com/leasedhq/leased/internal/version"
)

func main() {
	supervise.Init()
	err := rootCommand().Run(context.Background(), os.Args)
	if err == nil {
		return
	}
	// Actions give their errors a code, so one without is the parser's.
	if _, ok := errors.AsType[*leasectl.ExitError](err); !ok {
		err = leasectl.Usagef("%w", err)
	}
	exit := leasectl.Classify(err)
	if exit.Err != nil {
		display.Printer{Err: os.Stderr}.Notef("%v", exit.Err)
	}
	os.Exit(exit.Code)
}

func rootCommand() *cli.Command {
	commands := slices.Concat(tenureCommands(), []*cli.Command{writeCommand(), runCommand(), cronCommand()}, inspectCommands(), adminCommands())
	for _, command := range commands {
		// A lease's name may have a comma.
		command.DisableSliceFlagSeparator = true
	}
	return &cli.Command{
		Name:      "leasectl",
		Usage:     "take leases, make fenced writes, and run a command on one host at a time",
		UsageText: "leasectl COMMAND [ARGUMENTS] [FLAGS]",
		Description: `Examples:
  leasectl run backup --once-per day -- ./backup.sh
  leasectl run billing --uri-env MONGODB_URI -- node billing.js
  leasectl cron sync --schedule '*/5 * * * *' -- ./sync.sh
  leasectl acquire billing --ttl 5m
  leasectl watch --prefix billing

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 the generation is not current,
75 not acquired. "leasectl run --help" lists those of run, and
"leasectl completion --help" says how to set up completion.`,
		Version:               version.Current().String(),
		Flags:                 globalFlags(),
		Commands:              commands,
		EnableShellCompletion: true,
		HideHelpCommand:       true,
		Action:                unknownCommand,
		ExitErrHandler:        func(context.Context, *cli.Command, error) {},
		OnUsageError: func(_ context.Context, command *cli.Command, err error, _ bool) error {
			return usagef(command, "%v", err)
		},
	}
}

func unknownCommand(ctx context.Context, root *cli.Command) error {
	switch name, topic := root.Args().First(), root.Args().Get(1); {
	case name == "help" && topic != "":
		return cli.ShowCommandHelp(ctx, root, topic)
	case name == "help":
		return cli.ShowRootCommandHelp(root)
	case name != "":
		return usagef(root, "unknown command %q", name)
	default:
		root.Writer = os.Stderr
		return errors.Join(cli.ShowRootCommandHelp(root), leasectl.Usagef("a command is required"))
	}
}

func usagef(command *cli.Command, format string, arguments ...any) error {
	return leasectl.Usagef("%s (see %s --help)", fmt.Sprintf(format, arguments...), command.FullName())
}

// action gives work a session, and its error an exit code.
func action(work func(context.Context, *cli.Command, *leasectl.Session) error) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		session, err := leasectl.Open(connection(command), display.Printer{
			Out: os.Stdout, Err: os.Stderr, Now: time.Now,
			JSON: command.String("output") == "json", Interactive: term.IsTerminal(int(os.Stderr.Fd())),
		})
		if err != nil {
			return err
		}
		defer session.Close()
		if err := work(ctx, command, session); err != nil {
			return leasectl.Classify(err)
		}
		return nil
	}
}
