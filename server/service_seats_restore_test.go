package server

import (
	"testing"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/store/mongodb"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestAfterRestoreFreesASeatThatIsBeingHandedOver(t *testing.T) {
	old := alone(t)
	seat := old.sit("a", 2)
	old.sit("b", 2)
	old.queueForSeat("c", 2)
	old.awaitQueue("export", "c")
	_, err := old.Handover(old.ctx, &leasedv1.HandoverRequest{Name: seat.GetName(), To: "c", Grace: seconds(600)})
	mustSucceed(t, err)
	mustSucceed(t, old.running.stop())

	const above = 1 << 60
	restored, err := mongodb.AfterRestore(old.ctx, testbed.Mongo(t), old.own.Name(), above)
	mustSucceed(t, err)
	wantEqual(t, "the outcome", restored, mongodb.Restored{Leases: 3, Ended: 2, Floor: above})
	wantEqual(t, "the next generation", old.start().sit("d", 3).GetGeneration(), above+1)
}
