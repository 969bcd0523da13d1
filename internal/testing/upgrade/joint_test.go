//go:build integration && linux

package upgrade

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// checkJoint has a released instance end one tenure of a joint write, on format 1.
func checkJoint(current, released *node) {
	t, ctx := current.t, current.t.Context()
	t.Helper()
	own, other := released.hold("joint/own"), released.hold("joint/other")
	write := func(through *node, requestID string) error {
		_, err := through.JointWrite(ctx, &leasedv1.JointWriteRequest{
			Write: through.incrementRequest(own, requestID), Also: []*leasedv1.TenureID{{Name: other.GetName(), Generation: other.GetGeneration()}},
		})
		return err
	}
	if err := write(released, "first"); status.Code(err) != codes.Unimplemented {
		t.Errorf("a joint write through the released instance: %v", err)
	}
	must(t, write(current, "first"))
	if err := released.increment(ctx, own, "first"); wire.ReasonOf(err) != wire.RequestIDReused {
		t.Errorf("a plain write with a joint one's id: %v", err)
	}
	must(t, released.release(ctx, other))
	must(t, write(current, "first"))
	if err := write(current, "second"); wire.ReasonOf(err) != wire.StaleGeneration {
		t.Errorf("a joint write after the end: %v", err)
	}
	if count := current.count(own.GetName()); count != 1 {
		t.Errorf("%d joint writes applied, want 1", count)
	}
}
