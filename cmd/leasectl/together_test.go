//go:build unix

package main

import (
	"slices"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// slotWaitsForAnotherLease has the job's own lease come first, so that giving it back would use up the slot's one try.
func slotWaitsForAnotherLease(b bed) {
	other := bed{b.T, b.address, b.name + "/other"}
	generation := other.prints(other.start("acquire", "--ttl", "1h", "-o", "json"), `"generation":"(\d+)"`)
	cron := b.start("cron", "--also", other.name, "--schedule", "@every 3s", "--catch-up", "0", "--", "printenv", "LEASED_ALSO")
	service := leasedv1.NewLeaseServiceClient(b.dial())
	testbed.Eventually(b.T, "a try to wait for well over its catch-up of a second", func() bool {
		history, _ := service.History(b.Context(), &leasedv1.HistoryRequest{Name: b.name})
		return slices.ContainsFunc(history.GetTenures(), func(past *leasedv1.PastTenure) bool {
			return past.GetEndedAt().AsTime().Sub(past.GetLease().GetSlot().GetTime().AsTime()).Seconds() > 2.5
		})
	})
	other.ends(other.start("release", "--generation", generation), 0, "")
	b.prints(cron, `other=\d+\n.*completed`)
}
