package display_test

import (
	"errors"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/cli/leasectl/display"
)

func noon() time.Time { return time.Date(2026, 5, 29, 12, 0, 0, 0, time.UTC) }

func ago(duration time.Duration) *timestamppb.Timestamp {
	return timestamppb.New(noon().Add(-duration))
}

func TestStateShowsHolderAgeTimeLeftAndQueue(t *testing.T) {
	var out strings.Builder
	err := display.Printer{Out: &out, Now: noon}.State(&leasedv1.GetResponse{State: &leasedv1.LeaseState{
		Name: "billing",
		Lease: &leasedv1.Lease{
			Holder: "host-a", Generation: 7, Ttl: durationpb.New(30 * time.Second),
			AcquiredAt: ago(90 * time.Second), RenewedAt: ago(2540 * time.Millisecond),
		},
		TimeLeft: durationpb.New(27460 * time.Millisecond),
		Waiters:  []*leasedv1.Waiter{{Holder: "host-b", Since: ago(time.Minute)}, {Holder: "host-c", Since: ago(-time.Second)}},
	}})
	const want = `Name:        billing
State:       held
Holder:      host-a
Generation:  7
Age:         1m30s (since 2026-05-29T11:58:30Z)
Renewed:     2.5s ago
TTL:         30s
Time left:   27.5s
Queue:       1. host-b, waiting 1m0s
             2. host-c, waiting 0s
`
	if err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}

// printAll prints every kind of output with text in each place that a user can fill.
func printAll(t *testing.T, text string, json bool) string {
	t.Helper()
	var out strings.Builder
	p := display.Printer{Out: &out, Err: &out, JSON: json, Now: noon}
	lease := &leasedv1.Lease{Name: text, Holder: text, Value: text, JobKey: text}
	past := &leasedv1.PastTenure{
		Lease: lease, Principal: text, Peer: text, EndedBy: text, RevokeReason: text, EndReason: leasedv1.EndReason_END_REASON_REVOKED,
		Outcome: &leasedv1.Outcome{Signal: text, Error: text},
	}
	history := &leasedv1.HistoryResponse{
		Tenures: []*leasedv1.PastTenure{past}, Actions: []*leasedv1.Action{{Actor: text, Reason: text, JobKey: text}},
	}
	state := &leasedv1.LeaseState{Name: text, Lease: lease, Previous: past, DisabledReason: text, Waiters: []*leasedv1.Waiter{{Holder: text}}}
	state.Job = &leasedv1.Job{Slot: &leasedv1.Slot{Schedule: text}, LastTry: past, LastSuccess: &leasedv1.Completion{Holder: text, JobKey: text}}
	id := &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: text}}
	p.Notef("%s", text)
	if err := errors.Join(
		p.Lease(&leasedv1.AcquireResponse{Lease: lease}),
		p.State(&leasedv1.GetResponse{State: state}),
		p.List(&leasedv1.ListResponse{States: []*leasedv1.LeaseState{state}}),
		p.History(history),
		p.Jobs(&leasedv1.ListJobsResponse{States: []*leasedv1.LeaseState{state}}),
		p.Job(state, history),
		p.Event(&leasedv1.WatchResponse{Type: leasedv1.EventType_EVENT_TYPE_ENDED, State: state}),
		p.Written(&leasedv1.FencedWriteResponse{Results: []*leasedv1.OperationResult{{Id: id}}}),
		p.Revoked(text, &leasedv1.RevokeResponse{Revoked: past}),
		p.Disabled(text, &leasedv1.DisableResponse{State: state}),
	); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func FuzzUsersTextCannotSteerTheTerminal(f *testing.F) {
	for _, text := range []string{"\x1b[2J", "\u009b31m", "a\nb\rc\td\f\v", "\u202eexe", "\x7f\U000e0041", "%s%d", "größe 東京"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = "x" + strings.ToValidUTF8(text, "?")
		for _, json := range []bool{false, true} {
			out := printAll(t, text, json)
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("an invisible character got through: %q", out)
			}
			if got, want := strings.Count(out, "\n"), strings.Count(printAll(t, "plain", json), "\n"); got != want {
				t.Errorf("%d lines, want %d: %q", got, want, out)
			}
		}
		var decoded leasedv1.AcquireResponse
		line := strings.Split(printAll(t, text, true), "\n")[1]
		if err := protojson.Unmarshal([]byte(line), &decoded); err != nil || decoded.GetLease().GetValue() != text {
			t.Errorf("JSON did not keep the text: %v, %s", err, line)
		}
	})
}
