package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/cli/calendar"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/period"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name: "run", Usage: "run a command while holding a lease",
		UsageText: "leasectl run NAME [FLAGS] -- COMMAND [ARGUMENTS]",
		Description: `Waits for the lease, renews it while the command runs, and releases it once
every process of the command is gone. If the lease cannot be kept, the command
gets TERM and then KILL before anyone else is granted it. The command finds its
tenure in LEASED_NAME and LEASED_GENERATION, which write, check and renew use.

If the service has a gateway, LEASED_FENCED_URI is a MongoDB connection string
whose writes commit within the tenure or not at all. --uri-env puts it where the
command looks for one, keeping the database and options of the URI that was there.

With --seats N, up to N commands run at once. Each has a seat, whose name is in
LEASED_NAME and whose number is in LEASED_SEAT. With --also the command holds
several leases: losing one stops it, and its URI, write and check cover them all.

With --pause-for, an outage suspends the command (STOP) instead, and a renewal
continues it. If the tenure has ended or the time is up, it gets KILL.

With a job key, exit 0 completes the job, and a completed job is not run again.
After TERM, INT, HUP or QUIT, exit 0 leaves the job open and becomes 128 + N.
A handover sends TERM too, and the lease is kept until the command has ended.

Exit codes: the command's own; 128 + a signal; 75 not acquired; 124 lease lost,
handed over or --max-runtime reached; 125 leasectl failed; 126 not runnable; 127 not found.

Examples:
  leasectl run backup --once-per day --tz Europe/Berlin -- ./backup.sh
  leasectl run billing --uri-env MONGODB_URI -- node billing.js
  leasectl run sync --schedule '*/5 * * * *' --wait 0 -- ./sync.sh
  leasectl run export --seats 3 -- ./export.sh
  leasectl run accounts --also ledger -- ./reconcile.sh
  leasectl run migrations --wait 5m -- ./migrate up
  leasectl run scheduler --restart --value "$(hostname):8080" -- ./scheduler`,
		Flags: slices.Concat(claimFlags("forever", "an `ID` with which a restarted run takes over from the old one at once, as a new generation"), []cli.Flag{
			requiredText("once-per", "use the current `PERIOD` as the job key: hour, day, week, month or a duration that divides a day"),
		}, scheduleFlags("use the slot of this crontab `EXPR` that is due as the job key"), supervisionFlags(), []cli.Flag{
			&cli.BoolFlag{Name: "restart", Usage: "after a loss, a handover or --max-runtime, wait for the lease and start the command again; sits out a ban"},
			&cli.BoolFlag{Name: "quiet", Aliases: []string{"q"}, Usage: "say nothing if the job is complete or, with --wait 0, the lease is held"},
		}),
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			job, err := readJob(command)
			if err != nil {
				return err
			}
			job, err = withTiming(command, job)
			if err != nil {
				return err
			}
			return session.Run(ctx, job)
		}),
	}
}

func supervisionFlags() []cli.Flag {
	return []cli.Flag{
		alsoNameFlag(),
		&cli.StringFlag{Name: "uri-env", Usage: "set this `VARIABLE` to the tenure's connection string; fails if there is none"},
		withDefaultText(durationFlag("grace", "", "`DURATION` from TERM to KILL; at most half the TTL"), "TTL/6"),
		durationFlag("pause-for", "", "while renewals fail, suspend the command for up to this `DURATION` instead of ending it"),
		durationFlag("max-runtime", "", "stop the command after this `DURATION`"),
	}
}

func readJob(command *cli.Command) (job leasectl.Job, err error) {
	job = leasectl.Job{
		Claim: claim(command, command.Args().First()), Arguments: command.Args().Tail(),
		Grace: duration(command, "grace"), MaxRuntime: duration(command, "max-runtime"), PauseFor: duration(command, "pause-for"),
		Restart: command.Bool("restart"), Quiet: command.Bool("quiet"), URIVariable: command.String("uri-env"),
	}
	if !command.IsSet("grace") {
		job.Grace = job.TTL / 6
	}
	switch {
	// Without the dashes, the parser would take the command's flags for its own.
	case len(job.Arguments) == 0 || os.Args[len(os.Args)-len(job.Arguments)-1] != "--":
		return job, usagef(command, "give a lease's NAME, then --, then the COMMAND to run")
	// A flag's own checks would quote its value, which by mistake may be a URI.
	case command.Count("uri-env") > 1:
		return job, usagef(command, "--uri-env can be given only once")
	case command.IsSet("uri-env") && job.URIVariable == "":
		return job, usagef(command, "--uri-env needs the name of a variable, such as MONGODB_URI")
	}
	return job, checkDuration(command, "pause-for", leasectl.LongestPause)
}

// withTiming makes the job key from --once-per or --schedule, if either is given.
func withTiming(command *cli.Command, job leasectl.Job) (leasectl.Job, error) {
	sources := slices.DeleteFunc([]string{"once-per", "schedule", "job-key"}, func(name string) bool { return !command.IsSet(name) })
	if len(sources) > 1 {
		return job, usagef(command, "--%s makes the job key, so it cannot be combined with --%s", sources[0], sources[1])
	}
	if !command.IsSet("once-per") && !command.IsSet("schedule") {
		for _, name := range []string{"tz", "overdue-after"} {
			if command.IsSet(name) {
				return job, usagef(command, "--%s needs --once-per or --schedule", name)
			}
		}
		return job, nil
	}
	zone, slack, err := readZoneAndSlack(command)
	if err != nil {
		return job, err
	}
	if command.IsSet("schedule") {
		schedule, err := calendar.Parse(command.String("schedule"), zone)
		if err != nil {
			return job, leasectl.Usagef("%w", err)
		}
		return job.ForSlot(schedule, schedule.Due(time.Now()), slack), nil
	}
	text := command.String("once-per")
	if text == "1d" {
		// Every other duration flag takes whole days.
		text = "day"
	}
	periods, err := period.Parse(text, zone)
	if err != nil {
		return job, leasectl.Usagef("%w", err)
	}
	return job.ForPeriod(periods, slack), nil
}
