package server

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/httpapi"
	"github.com/leasedhq/leased/internal/wire"
)

// maxHTTPCalls leaves half of the listener's connections to probes, renewals and releases.
// Each waiter and each watcher occupies one.
const maxHTTPCalls = maxHTTPAPIConnections / 2

// routeAPI adds the HTTP/JSON API to the open routes, since it has a guard of its own, and its
// description to the guarded ones.
func (i *instance) routeAPI(open, guarded *http.ServeMux) error {
	var api, document http.Handler = http.HandlerFunc(httpapi.ServeOff), http.HandlerFunc(httpapi.ServeOff)
	if i.config.HTTPAPI {
		var err error
		if api, err = i.newHTTPAPI(); err != nil {
			return err
		}
		document = http.HandlerFunc(httpapi.ServeDocument)
	}
	for _, service := range apiServices() {
		open.Handle("/"+service.ServiceName+"/", api)
	}
	guarded.Handle("GET /openapi.json", document)
	return nil
}

func (i *instance) newHTTPAPI() (http.Handler, error) {
	unary, stream := i.interceptors()
	calls := semaphore.NewWeighted(maxHTTPCalls)
	return httpapi.New(httpapi.Config{
		Services: apiServices(), Server: i.service,
		Unary: chainUnary(unary), Stream: chainStream(stream), Tracing: i.tracing(),
		Identify: i.identifyHTTP,
		Enter:    func(method string) (func(), error) { return i.enterHTTP(calls, method) },
		Admit: func(ctx context.Context, method string, size int) (func(), error) {
			call := admission{budget: i.service.budget, method: method}
			err := call.take(ctx, size)
			return call.end, err
		},
		Refused: func(ctx context.Context, method string, err error) {
			i.observer.finish(ctx, i.observer.methods[method], err)
		},
	})
}

// identifyHTTP takes no Basic password, unlike the status page: a browser remembers one, and
// adds it to requests that other sites make.
func (i *instance) identifyHTTP(request *http.Request, method string) (context.Context, error) {
	ctx := request.Context()
	err := httpapi.CheckNotBrowser(request)
	if err == nil && !i.answersTo(request.Host) {
		err = wire.Errorf(wire.NotAllowed, "%s", otherHostRefusal)
	}
	if err != nil {
		i.observer.finish(access.NewContext(ctx, access.Caller{Peer: request.RemoteAddr}), i.observer.methods[method], err)
		return nil, err
	}
	return i.identifyCaller(ctx, method, request.RemoteAddr, bearer(request.Header.Get("Authorization")), request.TLS)
}

func (i *instance) enterHTTP(calls *semaphore.Weighted, method string) (release func(), err error) {
	select {
	case <-i.readiness.stopped:
		return nil, wire.Unavailable("the instance is shutting down")
	default:
	}
	renews := method == leasedv1.LeaseService_Renew_FullMethodName || method == leasedv1.LeaseService_RenewBundle_FullMethodName
	if renews || method == leasedv1.LeaseService_Release_FullMethodName {
		return func() {}, nil
	}
	if !calls.TryAcquire(1) {
		return nil, wire.Busy("HTTP calls in progress", time.Second)
	}
	return func() { calls.Release(1) }, nil
}

// chainUnary is grpc.ChainUnaryInterceptor, which only a gRPC server can use.
func chainUnary(chain []grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if len(chain) == 1 {
		return chain[0]
	}
	rest := chainUnary(chain[1:])
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, last grpc.UnaryHandler) (any, error) {
		return chain[0](ctx, request, info, func(ctx context.Context, request any) (any, error) {
			return rest(ctx, request, info, last)
		})
	}
}

func chainStream(chain []grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	if len(chain) == 1 {
		return chain[0]
	}
	rest := chainStream(chain[1:])
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, last grpc.StreamHandler) error {
		return chain[0](server, stream, info, func(server any, stream grpc.ServerStream) error {
			return rest(server, stream, info, last)
		})
	}
}

// closeSilentAtShutdown spares Shutdown its wait of 5 s for a connection that has sent nothing,
// such as one that a browser has opened in advance.
func closeSilentAtShutdown(server *http.Server) {
	var silent sync.Map
	server.ConnState = func(connection net.Conn, state http.ConnState) {
		if state == http.StateNew {
			silent.Store(connection, nil)
		} else {
			silent.Delete(connection)
		}
	}
	server.RegisterOnShutdown(func() {
		for connection := range silent.Range {
			_ = connection.(net.Conn).Close()
		}
	})
}
