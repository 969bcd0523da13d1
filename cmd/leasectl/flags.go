package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/cli/calendar"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

func globalFlags() []cli.Flag {
	file := func(name, variable, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Sources: cli.EnvVars(variable), TakesFile: true}
	}
	// Ten seconds outlasts the restart of an instance, and is as long as a person will wait.
	timeout := durationFlag("timeout", "10s", "keep trying a service that does not answer for this `DURATION`")
	timeout.Sources = cli.EnvVars(leasectl.EnvTimeout)
	return []cli.Flag{
		&cli.StringFlag{
			Name: "endpoints", Usage: "the instances, as `HOST:PORT,...`",
			Value: wire.DefaultEndpoint, Sources: cli.EnvVars(leasectl.EnvEndpoints),
		},
		&cli.StringFlag{
			Name: "output", Aliases: []string{"o"}, Usage: "`FORMAT` of the output: table or json", Value: "table",
			Validator: func(format string) error {
				if format != "table" && format != "json" {
					return errors.New("use table or json")
				}
				return nil
			},
		},
		timeout,
		&cli.BoolFlag{Name: "tls", Usage: "use TLS with the system's authorities", Sources: cli.EnvVars(leasectl.EnvTLS)},
		file("tls-ca", leasectl.EnvTLSCA, "use TLS with the authorities in this PEM `FILE`"),
		file("tls-cert", leasectl.EnvTLSCert, "present the client certificate in this PEM `FILE`"),
		file("tls-key", leasectl.EnvTLSKey, "PEM `FILE` with the key of --tls-cert"),
		file("credential-file", leasectl.EnvCredentialFile, "send the bearer credential in this `FILE`"),
	}
}

func connection(command *cli.Command) leasectl.Connection {
	return leasectl.Connection{
		Endpoints: command.String("endpoints"), Timeout: duration(command, "timeout"), TLS: command.Bool("tls"),
		CAFile: command.String("tls-ca"), CertFile: command.String("tls-cert"), KeyFile: command.String("tls-key"),
		CredentialFile: command.String("credential-file"),
	}
}

// durationFlag is text because Go's durations know no days and allow a minus sign.
func durationFlag(name, value, usage string) *cli.StringFlag {
	return &cli.StringFlag{Name: name, Value: value, DefaultText: value, Usage: usage, Validator: func(text string) error {
		_, err := parseDuration(name, text)
		return err
	}}
}

// duration is the value of a durationFlag, or zero if it has none.
func duration(command *cli.Command, name string) time.Duration {
	value, _ := parseDuration(name, command.String(name))
	return value
}

func parseDuration(name, text string) (time.Duration, error) {
	if name == "wait" && text == "forever" {
		return leasectl.Forever, nil
	}
	value, err := calendar.Duration(text)
	return min(value, leasectl.Forever), err
}

func withDefaultText(flag *cli.StringFlag, text string) cli.Flag {
	flag.DefaultText = text
	return flag
}

// flagSyntax matches "--", "--name" and "--name=value".
var flagSyntax = regexp.MustCompile(`^--([a-z][a-z-]*(=.*)?)?$`)

// requiredText is a flag for which an unset shell variable would silently turn a
// safeguard off: quoted it is empty, and unquoted it makes the next word the value.
func requiredText(name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Validator: checkRequiredText}
}

func checkRequiredText(text string) error {
	if text == "" {
		return errors.New("it must not be empty")
	}
	if flagSyntax.MatchString(text) {
		return errors.New("its value is missing, as after an unset variable")
	}
	return nil
}

func generationFlag(usage string) cli.Flag {
	return &cli.Int64Flag{
		Name: "generation", Usage: usage, Config: cli.IntegerConfig{Base: 10}, HideDefault: true, Validator: wire.CheckGeneration,
	}
}

// expectArguments refuses a command line that has other arguments than those named.
func expectArguments(command *cli.Command, names ...string) error {
	switch given := command.NArg(); {
	case given < len(names):
		return usagef(command, "%s is required", names[given])
	case given > len(names):
		return usagef(command, "unexpected argument %q", command.Args().Get(len(names)))
	default:
		return nil
	}
}

// onName is the action of a command whose one argument is a lease's name.
func onName(work func(context.Context, *cli.Command, *leasectl.Session, string) error) cli.ActionFunc {
	return action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
		if err := cmp.Or(expectArguments(command, "NAME"), wire.CheckName(command.Args().First())); err != nil {
			return err
		}
		return work(ctx, command, session, command.Args().First())
	})
}

// tenure is the name and generation that a command acts on.
type tenure struct {
	name       string
	generation int64
}

// onTenure is the action of a command that defaults to the tenure of the run around it.
func onTenure(work func(context.Context, *cli.Command, *leasectl.Session, tenure) error) cli.ActionFunc {
	return action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
		target, err := findTenure(command)
		if err != nil {
			return err
		}
		if err := cmp.Or(wire.CheckName(target.name), wire.CheckGeneration(target.generation)); err != nil {
			return err
		}
		return work(ctx, command, session, target)
	})
}

func findTenure(command *cli.Command) (target tenure, err error) {
	inheritedName, inheritedGeneration := os.Getenv(leasectl.EnvName), os.Getenv(leasectl.EnvGeneration)
	target = tenure{inheritedName, command.Int64("generation")}
	if command.Args().Present() || inheritedName == "" {
		if err := expectArguments(command, "NAME"); err != nil {
			return target, err
		}
		target.name = command.Args().First()
	}
	switch {
	case command.IsSet("generation"):
	// The number could by chance be current for the other lease too.
	case inheritedGeneration == "" || inheritedName != "" && inheritedName != target.name:
		return target, usagef(command, "--generation is required")
	default:
		if target.generation, err = strconv.ParseInt(inheritedGeneration, 10, 64); err != nil {
			return target, leasectl.Usagef("%s must be a number, not %q", leasectl.EnvGeneration, inheritedGeneration)
		}
	}
	return target, nil
}
