package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl"
	"github.com/leasedhq/leased/internal/wire"
)

func seatsFlag() cli.Flag {
	return &cli.IntFlag{
		Name: "seats", Usage: "let up to `N` hold the name at once, each with a lease NAME#seat-K of its own",
		Config: cli.IntegerConfig{Base: 10}, HideDefault: true,
		Validator: func(seats int) error {
			if seats < 1 || seats > wire.MaxSeats {
				return fmt.Errorf("give a number from 1 to %d", wire.MaxSeats)
			}
			return nil
		},
	}
}

func alsoFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "also", Usage: usage, Validator: func(values []string) error {
		for _, value := range values {
			if err := checkRequiredText(value); err != nil {
				return err
			}
		}
		return nil
	}}
}

func alsoNameFlag() cli.Flag {
	return alsoFlag("hold the lease `NAME` as well; repeat it for up to 16 leases in all")
}

func alsoTenureFlag() cli.Flag {
	return alsoFlag("the tenure `NAME=GENERATION` must be current too; under run, all of run's leases must be")
}

// onTenures is onTenure for a command that covers other tenures as well: those of --also,
// and those that the run around it holds together with its own.
func onTenures(work func(context.Context, *cli.Command, *leasectl.Session, tenure, []*leasedv1.TenureID) error) cli.ActionFunc {
	return onTenure(func(ctx context.Context, command *cli.Command, session *leasectl.Session, target tenure) error {
		var given []*leasedv1.TenureID
		for _, text := range command.StringSlice("also") {
			// A name may have an equals sign, and a generation cannot.
			sign := strings.LastIndex(text, "=")
			generation, err := strconv.ParseInt(text[sign+1:], 10, 64)
			if sign < 0 || err != nil || generation <= 0 {
				return usagef(command, "--also takes NAME=GENERATION here, such as ledger=7, and not %q", text)
			}
			given = append(given, &leasedv1.TenureID{Name: text[:sign], Generation: generation})
		}
		also, err := leasectl.OtherTenures(&leasedv1.TenureID{Name: target.name, Generation: target.generation}, given)
		if err != nil {
			return err
		}
		return work(ctx, command, session, target, also)
	})
}
