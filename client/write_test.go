package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/wire"
)

func TestWriteIsRefusedOnlyIfNoCopyCanApply(t *testing.T) {
	refusal := func(reason wire.Reason) error { return wire.Errorf(reason, "no") }
	for name, test := range map[string]struct {
		// The last answer is repeated.
		answers []error
		want    error
	}{
		"unknown, then applied":      {[]error{errUnavailable, nil}, nil},
		"unknown, then stale":        {[]error{errUnavailable, refusal(wire.StaleGeneration)}, client.ErrLost},
		"unknown, then a duplicate":  {[]error{errUnavailable, refusal(wire.DuplicateKey)}, client.ErrDuplicateKey},
		"unknown, then denied":       {[]error{errUnavailable, refusal(wire.NotAllowed)}, client.ErrUnknownOutcome},
		"unknown, then rejected":     {[]error{errUnavailable, refusal(wire.WriteRejected)}, client.ErrUnknownOutcome},
		"unknown, then overloaded":   {[]error{errUnavailable, wire.Busy("writes", time.Second)}, client.ErrUnknownOutcome},
		"unknown for good":           {[]error{errUnavailable}, client.ErrUnknownOutcome},
		"an error without a reason":  {[]error{status.Error(codes.ResourceExhausted, "reply too large")}, client.ErrUnknownOutcome},
		"overloaded for good":        {[]error{wire.Busy("writes", time.Second)}, client.ErrUnavailable},
		"overloaded, then denied":    {[]error{wire.Busy("writes", time.Second), refusal(wire.NotAllowed)}, client.ErrDenied},
		"an expectation that failed": {[]error{refusal(wire.ExpectationFailed)}, client.ErrExpectationFailed},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script, c *client.Client) {
				on(s, func(call writeCall) error { return test.answers[min(call.number, len(test.answers))-1] })
				lease := acquire(t, c, "job")
				_, err := lease.Write(t.Context(), insert)
				wantError(t, err, test.want)
				unknown := errors.Is(err, client.ErrUnknownOutcome)
				equal(t, "unknown", unknown, errors.Is(test.want, client.ErrUnknownOutcome))
				if _, refused := errors.AsType[*client.Error](err); refused && unknown {
					t.Fatalf("both unknown and refused: %v", err)
				}
				equal(t, "the lease has ended", lease.Context().Err() != nil, errors.Is(test.want, client.ErrLost))
				for _, copied := range s.writes() {
					equal(t, "the request id", copied.request.GetRequestId(), s.writes()[0].request.GetRequestId())
				}
			})
		})
	}
}

func TestRefusalThatComesAfterTheReceiptMayHaveExpiredIsDistrusted(t *testing.T) {
	// The process is paused just after the second copy has been refused.
	paused := grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any,
		connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
	) error {
		err := invoke(ctx, method, request, reply, connection, options...)
		if wire.ReasonOf(err) == wire.StaleGeneration {
			time.Sleep(10 * time.Minute)
		}
		return err
	})
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, func(call writeCall) error {
			if call.number == 1 {
				return errUnavailable
			}
			return wire.Errorf(wire.StaleGeneration, "no")
		})
		_, err := c.Write(t.Context(), "job", 1, insert)
		wantError(t, err, client.ErrUnknownOutcome)
		_, err = c.Write(t.Context(), "job", 1, insert)
		wantError(t, err, client.ErrLost)
	}, client.DialOptions(paused))
}

func TestWriteInFlightAtALossIsNotReportedAsLost(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		on(s, writeCall.hang)
		on(s, func(renewCall) error { return errLeaseLost })
		lease := acquire(t, c, "job")
		_, err := lease.Write(lease.Context(), insert)
		wantError(t, err, client.ErrUnknownOutcome)
		equal(t, "lost", errors.Is(err, client.ErrLost), false)
	})
}

func TestWriteThatWasNeverSentIsNotUnknown(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := c.Write(ctx, "job", 1, insert)
		equal(t, "the error", err, context.Canceled)
		equal(t, "writes", len(s.writes()), 0)
	})
}

func TestBadOperationsAreNamedBeforeAnyCall(t *testing.T) {
	scripted(t, func(t *testing.T, s *script, c *client.Client) {
		large := client.Insert("d", "c", bson.M{"text": strings.Repeat("x", 3<<20)})
		for want, operations := range map[string][]client.Operation{
			"from 1 to 1024, not 0":           {},
			"from 1 to 1024, not 1025":        make([]client.Operation, 1025),
			"operations[1] must be made by":   {insert, {}},
			"operations[0] has a nil filter":  {client.Delete("d", "c", nil).Many()},
			"cannot encode its document, a s": {client.Insert("d", "c", `{"json": true}`)},
			"can be Many only":                {insert.Many()},
			"can be an Upsert only":           {client.Delete("d", "c", bson.D{}).Upsert()},
			"in UTF-8":                        {client.Insert("d", "\xff", bson.D{})},
			"which operation 1 passes":        {large, large},
		} {
			_, err := c.Write(t.Context(), "job", 1, operations...)
			wantError(t, err, client.ErrInvalid)
			if !strings.Contains(err.Error(), want) {
				t.Errorf("got %q, want it to say %q", err, want)
			}
		}
		equal(t, "writes", len(s.writes()), 0)
	})
}
