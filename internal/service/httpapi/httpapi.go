// Package httpapi serves gRPC services as HTTP/JSON, through grpc-gateway's runtime.
//
// Its routes come from the services' generated descriptors, so it names no method. A call runs
// the generated handler inside the gRPC server's own interceptors, on the request's goroutine.
// A connection to the gRPC listener instead would lose the caller's address and certificate,
// and would hold each request in memory before the budget had made room for it.
//
// It answers no web page, whatever the page's origin or credentials.
package httpapi

import (
	"context"
	_ "embed"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/leasedhq/leased/internal/wire"
)

//go:embed openapi/leased.swagger.json
var document []byte

// Config is what the API shares with the gRPC server.
type Config struct {
	Services []grpc.ServiceDesc
	// Server implements all the services.
	Server any
	Unary  grpc.UnaryServerInterceptor
	Stream grpc.StreamServerInterceptor
	// Tracing may be nil.
	Tracing stats.Handler

	// Identify attaches the caller to the request's context. It records its own refusals.
	Identify func(request *http.Request, method string) (context.Context, error)
	// Enter makes room for a call, and Admit for a body of that size. Each release is called once.
	Enter func(method string) (release func(), err error)
	Admit func(ctx context.Context, method string, size int) (release func(), err error)
	// Refused records a call that ended before it reached the interceptors.
	Refused func(ctx context.Context, method string, err error)
}

type api struct {
	Config
	routes *runtime.ServeMux
}

// New returns the handler of POST /SERVICE/METHOD for every method of the services.
func New(config Config) (http.Handler, error) {
	a := &api{Config: config, routes: runtime.NewServeMux(
		runtime.WithDisablePathLengthFallback(),
		runtime.WithWriteContentLength(),
		runtime.WithIncomingHeaderMatcher(traceHeader),
		runtime.WithRoutingErrorHandler(answerNoRoute),
	)}
	for _, service := range config.Services {
		for _, method := range service.Methods {
			if err := a.route(service.ServiceName, method.MethodName, a.unary(method)); err != nil {
				return nil, err
			}
		}
		for _, stream := range service.Streams {
			if err := a.route(service.ServiceName, stream.StreamName, a.stream(stream)); err != nil {
				return nil, err
			}
		}
	}
	return a.routes, nil
}

// ServeDocument answers with the API's OpenAPI document.
func ServeDocument(writer http.ResponseWriter, _ *http.Request) {
	writer.Header().Set("Content-Type", jsonType)
	_, _ = writer.Write(document)
}

// ServeOff answers in place of an API that is turned off.
func ServeOff(writer http.ResponseWriter, _ *http.Request) {
	answerError(writer, status.Error(codes.Unimplemented, "the HTTP/JSON API is off on this instance: start leased with --http-api"))
}

func traceHeader(name string) (string, bool) {
	return name, strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate")
}

// call is one request, from its headers to its last reply.
type call struct {
	// The handlers set no metadata, so this only lets grpc.Method find the method.
	runtime.ServerTransportStream
	method  string
	request *http.Request
	replies *replyWriter
}

func (c *call) Method() string { return c.method }

// handler runs a call whose caller is known. It leaves an error for its own caller to send.
type handler func(ctx context.Context, c *call) error

func (a *api) route(service, name string, handle handler) error {
	method := "/" + service + "/" + name
	return a.routes.HandlePath(http.MethodPost, method, func(writer http.ResponseWriter, request *http.Request, _ map[string]string) {
		c := &call{method: method, request: request, replies: newReplyWriter(writer)}
		defer c.replies.limit()
		err := a.serve(c, handle)
		switch {
		case err == nil:
		case c.replies.started:
			runtime.HTTPStreamError(request.Context(), a.routes, marshaler(), c.replies, request, statusOf(err).Err())
		default:
			answerError(c.replies, err)
		}
	})
}

func (a *api) serve(c *call, handle handler) (err error) {
	ctx, err := a.Identify(c.request, c.method)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	annotated, err := a.annotate(ctx, c)
	if err != nil {
		return a.refuse(ctx, c, err)
	}
	ctx = grpc.NewContextWithServerTransportStream(annotated, c)
	if address, err := netip.ParseAddrPort(c.request.RemoteAddr); err == nil {
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: net.TCPAddrFromAddrPort(address)})
	}
	if a.Tracing != nil {
		ctx = a.Tracing.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: c.method})
		defer func() { a.Tracing.HandleRPC(ctx, &stats.End{Error: statusOf(err).Err()}) }()
	}

	if err := checkHeaders(c.request); err != nil {
		return a.refuse(ctx, c, err)
	}
	release, err := a.Enter(c.method)
	if err != nil {
		// An idle connection would keep the place that the caller was refused.
		c.replies.Header().Set("Connection", "close")
		return a.refuse(ctx, c, err)
	}
	defer release()
	return handle(ctx, c)
}

// annotate reads the deadline and the trace from the headers.
func (a *api) annotate(ctx context.Context, c *call) (context.Context, error) {
	const header, rule = "Grpc-Timeout", "must be a whole number above 0 and a unit, such as 5S or 500m"
	annotated, err := runtime.AnnotateIncomingContext(ctx, a.routes, c.request, c.method)
	if err != nil {
		return nil, wire.InvalidField(header, rule)
	}
	// The library reads 0S as no limit, which a caller whose time has run out does not mean.
	_, limited := annotated.Deadline()
	if !limited && c.request.Header.Get(header) != "" {
		return nil, wire.InvalidField(header, rule)
	}
	return annotated, nil
}

func (a *api) refuse(ctx context.Context, c *call, err error) error {
	a.Refused(ctx, c.method, err)
	return err
}

func (a *api) unary(method grpc.MethodDesc) handler {
	return func(ctx context.Context, c *call) error {
		body, release, err := a.readBody(ctx, c)
		if err != nil {
			return a.refuse(ctx, c, err)
		}
		reply, err := method.Handler(a.Server, ctx, func(request any) error {
			if err := decode(body, request); err != nil {
				return a.refuse(ctx, c, err)
			}
			return nil
		}, a.Unary)
		// A caller that is slow to read its reply keeps none of the budget.
		release()
		if err != nil {
			return err
		}
		runtime.ForwardResponseMessage(ctx, a.routes, marshaler(), c.replies, c.request, reply.(proto.Message))
		return nil
	}
}

func (a *api) stream(method grpc.StreamDesc) handler {
	return func(ctx context.Context, c *call) error {
		stream := &lineStream{ctx: ctx, api: a, call: c}
		return a.Stream(a.Server, stream, &grpc.StreamServerInfo{FullMethod: c.method, IsServerStream: true}, method.Handler)
	}
}
