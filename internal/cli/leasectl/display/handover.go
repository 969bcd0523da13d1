package display

import (
	"fmt"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// HandedOver prints the end of a handover. leads is a verb, such as "now leads".
func (p Printer) HandedOver(state *leasedv1.LeaseState, holder *leasedv1.Lease, leads string) error {
	return p.printf(&leasedv1.HandoverResponse{State: state}, "%s %s %s, as generation %d",
		holder.GetHolder(), leads, holder.GetName(), holder.GetGeneration())
}

// NoteHandover tells a holder that it is asked to stop, if it is.
func (p Printer) NoteHandover(lease *leasedv1.Lease) {
	if lease.GetHandover() != nil {
		p.Notef("release %s soon, or it will be revoked: there is a handover %s", lease.GetName(), p.handover(lease.GetHandover()))
	}
}

func (p Printer) handover(request *leasedv1.Handover) string {
	if request == nil {
		return ""
	}
	return withReason(fmt.Sprintf("to %s, asked %s ago by %s, with a grace of %v",
		request.GetTo(), p.age(request.GetRequestedAt()), request.GetActor(), request.GetGrace().AsDuration()), request.GetReason())
}
