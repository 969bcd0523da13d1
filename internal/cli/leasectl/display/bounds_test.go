package display_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl/display"
)

func TestStateSaysThatItWaitsForAnAtLeast(t *testing.T) {
	bounds := &leasedv1.Bounds{AtLeast: durationpb.New(time.Hour), SetAt: ago(time.Minute)}
	var out strings.Builder
	err := display.Printer{Out: &out, Now: noon}.State(&leasedv1.GetResponse{State: &leasedv1.LeaseState{
		Name: "job", TimeLeft: durationpb.New(59 * time.Minute), Delay: leasedv1.Delay_DELAY_AT_LEAST,
		Previous: &leasedv1.PastTenure{Lease: &leasedv1.Lease{Bounds: bounds}, EndedAt: ago(time.Second)},
	}})
	text := strings.Join(strings.Fields(out.String()), " ")
	if err != nil || !strings.Contains(text, "At least: 1h0m0s from") || !strings.Contains(text, "Waiting for: the last holder's at-least") {
		t.Errorf("got %v and\n%s", err, &out)
	}
}
