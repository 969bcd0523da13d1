package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/leasedhq/leased/internal/cli/calendar"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

// maxRetries is more than a backoff that doubles can use in a month.
const maxRetries = 1000

func cronCommand() *cli.Command {
	return &cli.Command{
		Name: "cron", Usage: "stay up, and run a command once for each slot of a schedule across hosts",
		UsageText: "leasectl cron NAME --schedule EXPR [FLAGS] -- COMMAND [ARGUMENTS]",
		Description: `Start it on every host. Each slot runs on one of them, supervised as by run, with
the slot's time in LEASED_JOB_KEY. Exit 0 completes the slot. Only the latest slot
is ever started, and never after a later one has completed.

EXPR is five crontab fields, @hourly, @daily, @weekly, @monthly, @yearly, or
@every DURATION, which counts from the Unix epoch in any zone.

It outlasts failed commands and outages. A signal ends it with 0 or, during a run,
as it ends run. "leasectl jobs" shows how the job is doing.

Examples:
  leasectl cron sync --schedule '*/5 * * * *' --retries 2 --overdue-after 10m -- ./sync.sh
  leasectl cron report --schedule '30 4 * * MON-FRI' --tz Europe/Berlin --catch-up 6h -- ./report.sh`,
		Flags: slices.Concat(scheduleFlags("run at the times of this `EXPR`"), []cli.Flag{
			durationFlag("catch-up", "1m", "after downtime, still start the latest slot if it is at most this `DURATION` late"),
			&cli.Int32Flag{Name: "retries", Usage: "try a slot `N` more times, over all hosts, after a failure or a crash", Config: cli.IntegerConfig{Base: 10}, Validator: checkRetries},
			withDefaultText(durationFlag("backoff", "", "rest for this `DURATION` before the first retry, and twice as long before each next"), "10s, or a tenth of the interval if less"),
		}, holderFlags("forever"), supervisionFlags(), []cli.Flag{
			&cli.BoolFlag{Name: "quiet", Aliases: []string{"q"}, Usage: "say nothing of the runs that succeed"},
		}),
		Action: action(func(ctx context.Context, command *cli.Command, session *leasectl.Session) error {
			job, err := readJob(command)
			if err != nil {
				return err
			}
			timetable, err := readTimetable(command)
			if err != nil {
				return err
			}
			return session.Cron(ctx, job, timetable)
		}),
	}
}

func checkRetries(retries int32) error {
	if retries < 0 || retries > maxRetries {
		return errors.New("give a number from 0 to 1000")
	}
	return nil
}

func scheduleFlags(usage string) []cli.Flag {
	return []cli.Flag{
		requiredText("schedule", usage),
		&cli.StringFlag{Name: "tz", Usage: "the IANA time `ZONE` of the job's calendar", Value: "UTC"},
		withDefaultText(durationFlag("overdue-after", "", "report the job as overdue this `DURATION` after a slot that has not succeeded"), "until the next slot"),
	}
}

func readTimetable(command *cli.Command) (leasectl.Timetable, error) {
	timetable := leasectl.Timetable{CatchUp: duration(command, "catch-up"), Retries: command.Int32("retries"), Backoff: duration(command, "backoff")}
	if !command.IsSet("schedule") {
		return timetable, usagef(command, "--schedule is required")
	}
	if err := checkDuration(command, "backoff", 24*time.Hour); err != nil {
		return timetable, err
	}
	zone, slack, err := readZoneAndSlack(command)
	if err != nil {
		return timetable, err
	}
	timetable.Slack = slack
	timetable.Schedule, err = calendar.Parse(command.String("schedule"), zone)
	if err != nil {
		return timetable, leasectl.Usagef("%w", err)
	}
	return timetable, nil
}

func readZoneAndSlack(command *cli.Command) (*time.Location, time.Duration, error) {
	zone, err := calendar.Zone(command.String("tz"))
	if err != nil {
		return nil, 0, leasectl.Usagef("--tz: %w", err)
	}
	return zone, duration(command, "overdue-after"), checkDuration(command, "overdue-after", leasectl.LongestSlack)
}

// checkDuration refuses a zero too, which would be taken for the default.
func checkDuration(command *cli.Command, name string, most time.Duration) error {
	if !command.IsSet(name) {
		return nil
	}
	return wire.CheckRange("--"+name, duration(command, name), time.Millisecond, most)
}
