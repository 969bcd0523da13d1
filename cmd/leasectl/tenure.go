package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v3"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

const inheritedGenerationUsage = "the tenure's generation `N`; under run, that of run's lease"

func tenureCommands() []*cli.Command {
	return []*cli.Command{acquireCommand(), renewCommand(), releaseCommand(), checkCommand(), uriCommand()}
}

func claimFlags(wait, requestIDUsage string) []cli.Flag {
	return append(holderFlags(wait),
		requiredText("job-key", "`KEY` of this run of a job, which is granted only until it is completed"),
		requiredText("request-id", requestIDUsage),
		seatsFlag(),
	)
}

func holderFlags(wait string) []cli.Flag {
	// Without a host name the service uses the caller's address.
	host, _ := os.Hostname()
	return []cli.Flag{
		&cli.StringFlag{Name: "holder", Usage: "a `LABEL` for people", Value: host, DefaultText: "the host's name"},
		durationFlag("ttl", wire.DefaultTTL.String(), "end the tenure after this `DURATION` without a renewal; 500ms to 24h"),
		durationFlag("wait", wait, "stand in the queue for this `DURATION`, or forever; 0 tries once"),
		&cli.StringFlag{Name: "value", Usage: "`TEXT` to advertise, such as an address"},
		durationFlag("lock-delay", "0", "keep the lease free for this `DURATION` if it is not released; at most 1m"),
	}
}

func claim(command *cli.Command, name string) leasectl.Claim {
	return leasectl.Claim{
		Name: name, Holder: command.String("holder"), Value: command.String("value"),
		JobKey: command.String("job-key"), RequestID: command.String("request-id"),
		TTL: duration(command, "ttl"), Wait: duration(command, "wait"), LockDelay: duration(command, "lock-delay"),
		Seats: command.Int("seats"), Also: command.StringSlice("also"),
	}
}

func acquireCommand() *cli.Command {
	return &cli.Command{
		Name: "acquire", ArgsUsage: "NAME", Usage: "take a lease and print its generation",
		Description: `Nothing renews the lease: use renew, or let run do it. Exits 75 if it is not acquired.
With --seats it prints the seat's own name, which renew, write and release then take.

Examples:
  leasectl acquire billing --ttl 5m --wait 30s
  generation=$(leasectl acquire billing -o json | jq -r .lease.generation)`,
		Flags: claimFlags("0", "an `ID` that gets the same tenure if the command is repeated; never share one"),
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			return session.Acquire(ctx, claim(command, name))
		}),
	}
}

func renewCommand() *cli.Command {
	return &cli.Command{
		Name: "renew", ArgsUsage: "NAME --generation N", Usage: "give a tenure a full TTL again",
		Description: `Exits 3 if the tenure has ended.

Example:
  leasectl renew billing --generation 7 --value 10.0.0.5:8080`,
		Flags: []cli.Flag{
			generationFlag(inheritedGenerationUsage),
			&cli.StringFlag{Name: "value", Usage: "advertise this `TEXT` from now on"},
		},
		Action: onTenure(func(ctx context.Context, command *cli.Command, session *leasectl.Session, target tenure) error {
			request := &leasedv1.RenewRequest{Name: target.name, Generation: target.generation}
			if command.IsSet("value") {
				request.Value = new(command.String("value"))
			}
			return session.Renew(ctx, request)
		}),
	}
}

func releaseCommand() *cli.Command {
	return &cli.Command{
		Name: "release", ArgsUsage: "NAME --generation N", Usage: "end a tenure",
		Description: `It is safe to repeat, and never touches a later tenure. It exits 0 and says so
if the tenure had already ended or is not on record.

Example:
  leasectl release billing --generation 7 --complete-job`,
		Flags: []cli.Flag{
			generationFlag("the tenure's generation `N`"),
			&cli.BoolFlag{Name: "complete-job", Usage: "also complete the tenure's job key; exits 3 if the tenure ended first"},
		},
		// It inherits no tenure: releasing run's lease would leave its command working without one.
		Action: onName(func(ctx context.Context, command *cli.Command, session *leasectl.Session, name string) error {
			if !command.IsSet("generation") {
				return usagef(command, "--generation is required")
			}
			return session.Release(ctx, &leasedv1.ReleaseRequest{
				Name: name, Generation: command.Int64("generation"), CompleteJob: command.Bool("complete-job"),
			})
		}),
	}
}

func checkCommand() *cli.Command {
	return &cli.Command{
		Name: "check", ArgsUsage: "NAME --generation N", Usage: "ask whether a tenure is current",
		Description: `Exits 0 if it is, and 3 if it is not.

Example:
  leasectl check billing --generation 7 && ./publish.sh`,
		Flags: []cli.Flag{generationFlag(inheritedGenerationUsage), alsoTenureFlag()},
		Action: onTenures(func(ctx context.Context, _ *cli.Command, session *leasectl.Session, target tenure, also []*leasedv1.TenureID) error {
			return session.Check(ctx, &leasedv1.CheckRequest{Name: target.name, Generation: target.generation}, also)
		}),
	}
}

func uriCommand() *cli.Command {
	return &cli.Command{
		Name: "uri", ArgsUsage: "NAME --generation N", Usage: "print a MongoDB connection string that is fenced by a tenure",
		Description: `Whatever a driver or a tool writes through it commits within the tenure or not at
all. Keep it secret until then. Exits 3 if the tenure is not current.

Example:
  mongoimport --uri "$(leasectl uri billing --generation 7 --database shop)" prices.json`,
		Flags: []cli.Flag{
			generationFlag(inheritedGenerationUsage),
			requiredText("database", "the URI's default database `DB`"),
			alsoTenureFlag(),
		},
		Action: onTenures(func(ctx context.Context, command *cli.Command, session *leasectl.Session, target tenure, also []*leasedv1.TenureID) error {
			return session.URI(ctx, &leasedv1.FencedURIRequest{Name: target.name, Generation: target.generation, Database: command.String("database")}, also)
		}),
	}
}
