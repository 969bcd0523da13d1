package display

import (
	"fmt"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// EventHeader prints what goes above the events of a watch.
func (p Printer) EventHeader() error {
	if p.JSON {
		return nil
	}
	return p.eventRow("TIME", "EVENT", "NAME", "GENERATION", "HOLDER", "DETAIL")
}

// Event prints one message of a watch. A table leaves out marks and heartbeats.
func (p Printer) Event(event *leasedv1.WatchResponse) error {
	if p.JSON {
		return p.printJSON(event)
	}
	state := event.GetState()
	if state == nil {
		return nil
	}
	lease := state.GetLease()
	detail := lease.GetValue()
	if lease.GetJobKey() != "" {
		detail = withReason("job "+lease.GetJobKey(), detail)
	}
	if request := lease.GetHandover(); request != nil {
		detail = withReason("handover to "+request.GetTo(), detail)
	}
	switch kind := event.GetType(); {
	case kind == leasedv1.EventType_EVENT_TYPE_ENDED || kind == leasedv1.EventType_EVENT_TYPE_REPORTED:
		lease, detail = state.GetPrevious().GetLease(), summary(state.GetPrevious())
	case kind == leasedv1.EventType_EVENT_TYPE_DISABLED:
		detail = state.GetDisabledReason()
	case kind == leasedv1.EventType_EVENT_TYPE_SNAPSHOT && (lease == nil || state.GetDisabled()):
		detail = withReason(condition(state), state.GetDisabledReason())
	}
	return p.eventRow(p.Now().Format(time.TimeOnly), word(event.GetType(), "EVENT_TYPE_"),
		state.GetName(), number(lease.GetGeneration()), lease.GetHolder(), detail)
}

// eventRow has fixed widths, because the rows to come are unknown.
func (p Printer) eventRow(row ...string) error {
	safe := cells(row)
	_, err := fmt.Fprintf(p.Out, "%-8s  %-8s  %-20s  %-10s  %-20s  %s\n", safe[0], safe[1], safe[2], safe[3], safe[4], safe[5])
	return err
}
