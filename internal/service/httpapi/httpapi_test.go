package httpapi

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

const listenerTimeout = 500 * time.Millisecond

// slowService answers only after the listener's timeouts have passed.
type slowService struct {
	healthv1.UnimplementedHealthServer
}

func (slowService) Check(ctx context.Context, _ *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(2 * listenerTimeout):
		return &healthv1.HealthCheckResponse{Status: healthv1.HealthCheckResponse_SERVING}, nil
	}
}

func (s slowService) Watch(request *healthv1.HealthCheckRequest, stream grpc.ServerStreamingServer[healthv1.HealthCheckResponse]) error {
	if err := stream.Send(&healthv1.HealthCheckResponse{}); err != nil {
		return err
	}
	reply, err := s.Check(stream.Context(), request)
	if err != nil {
		return err
	}
	return stream.Send(reply)
}

func TestCallsOutlastTheListenersTimeouts(t *testing.T) {
	handler, err := New(Config{
		Services: []grpc.ServiceDesc{healthv1.Health_ServiceDesc}, Server: slowService{},
		Stream: func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(server, stream)
		},
		Identify: func(request *http.Request, _ string) (context.Context, error) { return request.Context(), nil },
		Enter:    func(string) (func(), error) { return func() {}, nil },
		Admit:    func(context.Context, string, int) (func(), error) { return func() {}, nil },
		Refused:  func(_ context.Context, method string, err error) { t.Errorf("%s was refused: %v", method, err) },
	})
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	// Only the body's time is short, and the body comes with the headers.
	server.Config.ReadHeaderTimeout = time.Minute
	server.Config.ReadTimeout = listenerTimeout
	server.Config.WriteTimeout = listenerTimeout
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)

	for method, want := range map[string]string{
		"Check": `{"status":"SERVING"}` + "\n",
		"Watch": `{"result":{"status":"UNKNOWN"}}` + "\n" + `{"result":{"status":"SERVING"}}` + "\n",
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			response, err := http.Post(server.URL+"/grpc.health.v1.Health/"+method, jsonType, strings.NewReader("{}"))
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			if err != nil || string(body) != want {
				t.Errorf("got %q and %v, want %q", body, err, want)
			}
		})
	}
}
