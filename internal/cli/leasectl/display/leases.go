package display

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// Granted is the response to Acquire or Renew.
type Granted interface {
	proto.Message
	GetLease() *leasedv1.Lease
}

// Lease prints a tenure that was just granted or renewed.
func (p Printer) Lease(response Granted) error {
	lease := response.GetLease()
	return p.print(response, [][]string{
		{"NAME", "GENERATION", "HOLDER", "TTL", "EXPIRES", "JOB", "VALUE"},
		{
			lease.GetName(), number(lease.GetGeneration()), lease.GetHolder(), lease.GetTtl().AsDuration().String(),
			p.clock(lease.GetExpiresAt()), lease.GetJobKey(), shorten(lease.GetValue()),
		},
	})
}

// State prints everything about one name.
func (p Printer) State(response *leasedv1.GetResponse) error {
	state := response.GetState()
	overall := withSeats(state, heldSeats(state.GetSeatStates())[state.GetName()])
	rows := [][]string{{"Name:", state.GetName()}, {"State:", withReason(overall, state.GetDisabledReason())}}
	rows = append(rows, p.seatRows(state)...)
	if lease := state.GetLease(); lease != nil {
		rows = append(rows, p.tenureRows(lease)...)
	}
	rows = append(rows, p.boundsRows(state)...)
	rows = append(rows, []string{"Time left:", timeLeft(state)})
	rows = append(rows, []string{"Waiting for:", delay(state)})
	if previous := state.GetPrevious(); previous != nil {
		rows = append(rows, []string{"Previous:", fmt.Sprintf("%s, generation %d, ended %s ago, %s",
			previous.GetLease().GetHolder(), previous.GetLease().GetGeneration(), p.age(previous.GetEndedAt()), summary(previous))})
	}
	rows = append(rows, p.jobRows(state)...)
	for _, ban := range state.GetBans() {
		rows = append(rows, []string{"Banned:", withReason(ban.GetHolder()+", until "+p.clock(ban.GetUntil()), ban.GetReason())})
	}
	label := "Queue:"
	for index, waiter := range state.GetWaiters() {
		rows = append(rows, []string{label, fmt.Sprintf("%d. %s, waiting %s", index+1, waiter.GetHolder(), p.age(waiter.GetSince()))})
		label = " "
	}
	if len(state.GetWaiters()) == 0 {
		rows = append(rows, []string{label, "empty"})
	}
	return p.print(response, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func (p Printer) tenureRows(lease *leasedv1.Lease) [][]string {
	rows := [][]string{
		{"Holder:", lease.GetHolder()},
		{"Generation:", number(lease.GetGeneration())},
		{"Value:", lease.GetValue()},
		{"Job key:", lease.GetJobKey()},
		{"Age:", fmt.Sprintf("%s (since %s)", p.age(lease.GetAcquiredAt()), p.clock(lease.GetAcquiredAt()))},
		{"Renewed:", p.age(lease.GetRenewedAt()) + " ago"},
		{"TTL:", lease.GetTtl().AsDuration().String()},
		{"Handover:", p.handover(lease.GetHandover())},
	}
	if lockDelay := lease.GetLockDelay().AsDuration(); lockDelay > 0 {
		rows = append(rows, []string{"Lock delay:", lockDelay.String()})
	}
	return rows
}

// boundsRows are those of the current tenure, or of the last one while the lease waits for it.
func (p Printer) boundsRows(state *leasedv1.LeaseState) [][]string {
	bounds := state.GetLease().GetBounds()
	if state.GetDelay() != leasedv1.Delay_DELAY_UNSPECIFIED {
		bounds = state.GetPrevious().GetLease().GetBounds()
	}
	describe := func(length time.Duration) string {
		if length == 0 {
			return ""
		}
		return fmt.Sprintf("%v from %s", length, p.clock(bounds.GetSetAt()))
	}
	return [][]string{{"At least:", describe(bounds.GetAtLeast().AsDuration())}, {"At most:", describe(bounds.GetAtMost().AsDuration())}}
}

// List prints a row for each lease, with seats below their name.
func (p Printer) List(response *leasedv1.ListResponse) error {
	rows := [][]string{{"NAME", "STATE", "HOLDER", "GENERATION", "AGE", "LEFT", "WAITERS", "VALUE"}}
	groupSeats(response.GetStates())
	held := heldSeats(response.GetStates())
	for _, state := range response.GetStates() {
		lease, age := state.GetLease(), ""
		if lease != nil {
			age = p.age(lease.GetAcquiredAt())
		}
		summary := withSeats(state, held[state.GetName()])
		if len(state.GetBans()) > 0 {
			summary += ",bans"
		}
		rows = append(rows, []string{
			state.GetName(), summary, lease.GetHolder(), number(lease.GetGeneration()),
			age, timeLeft(state), number(len(state.GetWaiters())), shorten(lease.GetValue()),
		})
	}
	return p.print(response, rows)
}

func condition(state *leasedv1.LeaseState) string {
	switch {
	case state.GetLease() != nil && state.GetDisabled():
		return "held,disabled"
	case state.GetLease() != nil:
		return "held"
	case state.GetDisabled():
		return "disabled"
	case state.GetTimeLeft().AsDuration() > 0:
		return "delayed"
	default:
		return "free"
	}
}

func delay(state *leasedv1.LeaseState) string {
	switch state.GetDelay() {
	case leasedv1.Delay_DELAY_HOLDER_STOPPING:
		if state.GetPrevious().GetOverran() {
			return "the holder to stop, after its at-most"
		}
		return "the revoked holder to stop"
	case leasedv1.Delay_DELAY_AT_LEAST:
		return "the last holder's at-least"
	case leasedv1.Delay_DELAY_LOCK_DELAY:
		return "the lock delay"
	default:
		return ""
	}
}

func timeLeft(state *leasedv1.LeaseState) string {
	left := state.GetTimeLeft().AsDuration()
	if left <= 0 && state.GetLease() == nil {
		return ""
	}
	return span(left)
}
