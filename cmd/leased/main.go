// Command leased grants leases and fences writes, on MongoDB.
//
// It exits 0 when done, 1 when it failed and 2 on wrong usage.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/version"
)

func main() {
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal starts a drain. A second gets its default effect.
	context.AfterFunc(ctx, stop)

	err := newRoot().Run(ctx, os.Args)
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "leased:", err)
	if wrong, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", wrong.command)
		os.Exit(2)
	}
	os.Exit(1)
}

func newRoot() *cli.Command {
	root := &cli.Command{
		Name:    "leased",
		Usage:   "grant leases and fence writes, on MongoDB",
		Version: version.Current().String(),
		Description: `Every flag can also be set by the LEASED_* variable that its help names.

Examples:
  leased dev
  leased doctor --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0'
  leased serve --mongo-uri 'mongodb://db1,db2,db3/?replicaSet=rs0' --allow-write 'settlement/*=bank.payments'
  source <(leased completion bash)`,
		Commands: []*cli.Command{
			devCommand(),
			serveCommand(),
			doctorCommand(),
			upgradeCommand(),
			afterRestoreCommand(),
			credentialCommand(),
		},
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(completion *cli.Command) { completion.Hidden = false },
		// The library would otherwise exit by itself, with codes of its own.
		ExitErrHandler: func(context.Context, *cli.Command, error) {},
		Action: func(_ context.Context, command *cli.Command) error {
			if name := command.Args().First(); name != "" {
				return usage(command, "unknown command %s", quoteArgument(name))
			}
			return usage(command, "name a command, such as dev or serve")
		},
	}
	for _, command := range append([]*cli.Command{root}, root.Commands...) {
		command.DisableSliceFlagSeparator = true
		command.HideHelpCommand = command != root
		command.OnUsageError = func(_ context.Context, command *cli.Command, err error, _ bool) error {
			return usage(command, "%v", err)
		}
	}
	return root
}

// usageError is a mistake in the command line.
type usageError struct{ command, message string }

func (e usageError) Error() string { return e.message }

func usage(command *cli.Command, format string, arguments ...any) error {
	return usageError{command: command.FullName(), message: fmt.Sprintf(format, arguments...)}
}

// refuseArguments is the Before of a command that takes only flags.
func refuseArguments(ctx context.Context, command *cli.Command) (context.Context, error) {
	if command.Args().Present() {
		return ctx, usage(command, "unexpected argument %s: this command takes only flags", quoteArgument(command.Args().First()))
	}
	return ctx, nil
}

// quoteArgument hides a URI that was given without its flag, since it may hold a password.
func quoteArgument(argument string) string {
	if strings.Contains(argument, "://") || strings.Contains(argument, "@") {
		return "(a URI, which belongs after --mongo-uri)"
	}
	return fmt.Sprintf("%q", argument)
}
