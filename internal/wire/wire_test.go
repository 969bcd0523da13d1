package wire

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestEveryReasonHasACodeAndSurvivesTheWire(t *testing.T) {
	for number := range leasedv1.ErrorReason_name {
		if number == 0 {
			continue
		}
		sent := Errorf(Reason(number), "broken \xff text").With("key", "\xff")
		if sent.GRPCStatus().Code() == codes.Unknown {
			t.Errorf("%v has no code", sent.Reason)
		}
		received := FromError(sent.GRPCStatus().Err())
		if received == nil || received.Reason != sent.Reason || received.Message != "broken ? text" || received.Details["key"] != "?" {
			t.Errorf("sent %v, received %+v", sent, received)
		}
	}
}

func TestBusySaysWhenToRetry(t *testing.T) {
	if got := FromError(Busy("calls", time.Second).GRPCStatus().Err()).RetryAfter(); got != time.Second {
		t.Fatalf("retry after %v", got)
	}
}

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "$where": true, "münchen/夜": true, strings.Repeat("x", MaxLabelBytes): true,
		"": false, "a\x1fb": false, "a\n": false, "\u0085": false, "\xff": false, strings.Repeat("é", MaxLabelBytes/2+1): false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("CheckName(%q) = %v", name, err)
		}
	}
}

func FuzzTokens(f *testing.F) {
	f.Add("")
	f.Add("w")
	f.Add("settlement/daily")
	f.Add(Seal(ListPage, []byte("name")))
	f.Add(Seal(ListPage, []byte("name")) + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		if content, err := Unseal(ListPage, text); err == nil && Seal(ListPage, content) != text {
			t.Fatalf("accepted %q, which was never issued", text)
		} else if err != nil && ReasonOf(err) != CursorInvalid {
			t.Fatalf("refused %q with %v", text, err)
		}
		if len(text) > MaxLabelBytes {
			return
		}
		token := Seal(ListPage, []byte(text))
		if content, err := Unseal(ListPage, token); err != nil || !bytes.Equal(content, []byte(text)) {
			t.Fatalf("sealed %q and got back %q, %v", text, content, err)
		}
		if _, err := Unseal(HistoryPage, "h"+token[1:]); err == nil {
			t.Fatal("one kind of token passed for another")
		}
	})
}
