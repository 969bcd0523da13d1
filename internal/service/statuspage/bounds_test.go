package statuspage

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestThePageSaysWhichBoundALeaseWaitsFor(t *testing.T) {
	now := timestamppb.Now()
	bounds := &leasedv1.Bounds{AtLeast: durationpb.New(time.Minute), AtMost: durationpb.New(time.Hour), SetAt: now}
	lease := &leasedv1.Lease{Holder: "host-a", Generation: 1, AcquiredAt: now, Ttl: durationpb.New(time.Minute), Bounds: bounds}
	past := &leasedv1.PastTenure{Lease: lease, EndedAt: now, EndReason: leasedv1.EndReason_END_REASON_EXPIRED, Overran: true}
	for want, state := range map[string]*leasedv1.LeaseState{
		"at least 1 min":         {Name: "job", Lease: lease},
		"for the at-least of":    {Name: "job", Previous: past, Delay: leasedv1.Delay_DELAY_AT_LEAST},
		"Its at-most has passed": {Name: "job", Previous: past, Delay: leasedv1.Delay_DELAY_HOLDER_STOPPING},
	} {
		page := show(t, answers{state: state, history: []*leasedv1.PastTenure{past}}, "/lease?name=job", http.StatusOK)
		if !strings.Contains(page, want) || !strings.Contains(page, "its at-most passed") {
			t.Errorf("no %q in\n%s", want, page)
		}
	}
}
