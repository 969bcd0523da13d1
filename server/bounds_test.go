//go:build integration

package server

import (
	"log/slog"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

// holdOpen starts a call that the instance has no way to finish.
func holdOpen(t *testing.T, api stubs) grpc.ClientStream {
	t.Helper()
	stream, err := reflectionv1.NewServerReflectionClient(api).ServerReflectionInfo(account{}.context(t))
	mustSucceed(t, err)
	return stream
}

func TestOneConnectionCarriesTwelveThousandCalls(t *testing.T) {
	api := launch(t, Config{Logger: slog.New(slog.DiscardHandler)}).dial(t, nil)
	for range 12_000 {
		holdOpen(t, api)
	}
	api.take(account{}.context(t), t, "job", "a")
}

func TestACallThatNeverEndsDoesNotHoldUpTheDrain(t *testing.T) {
	running := launch(t, Config{})
	api := running.dial(t, nil)
	stream := holdOpen(t, api)
	// Calls on a connection arrive in order, so after this one the stream is open.
	_, err := api.Get(t.Context(), &leasedv1.GetRequest{Name: "job"})
	mustSucceed(t, err)

	mustSucceed(t, running.stop())
	running.log.await(t, "closing connections that did not finish draining")
	if err := stream.RecvMsg(&reflectionv1.ServerReflectionResponse{}); status.Code(err) != codes.Unavailable {
		t.Errorf("the call ended with %v", err)
	}
}
