package httpapi

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/leasedhq/leased/internal/wire"
)

// writeTimeout is how long a caller may leave one reply unread.
const writeTimeout = 30 * time.Second

// lineMarshaler ends each message with a newline.
type lineMarshaler struct{ runtime.JSONPb }

// marshaler spells out false and zero, so that Check's "no" is not an absent field.
func marshaler() runtime.Marshaler {
	return &lineMarshaler{runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{EmitDefaultValues: true}}}
}

func (m *lineMarshaler) Marshal(value any) ([]byte, error) {
	line, err := m.JSONPb.Marshal(value)
	return append(line, '\n'), err
}

// replyWriter limits the time of each write. The listener's own limit counts from the request's
// arrival, and would cut off a long wait or a watch.
type replyWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	started bool
}

func newReplyWriter(writer http.ResponseWriter) *replyWriter {
	w := &replyWriter{ResponseWriter: writer, control: http.NewResponseController(writer)}
	// A write happens without Write too: net/http sends "100 Continue" when the body is first read.
	w.limit()
	return w
}

// limit starts the time again. On HTTP/1.1, which is all that the listener speaks, a deadline
// that passes between writes does no harm.
func (w *replyWriter) limit() { _ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout)) }

func (w *replyWriter) Write(data []byte) (int, error) {
	w.started = true
	w.limit()
	return w.ResponseWriter.Write(data)
}

// lineStream is a call with one request, whose replies are lines of {"result": REPLY}.
type lineStream struct {
	ctx  context.Context
	api  *api
	call *call
}

func (s *lineStream) Context() context.Context     { return s.ctx }
func (s *lineStream) SetHeader(metadata.MD) error  { return nil }
func (s *lineStream) SendHeader(metadata.MD) error { return nil }
func (s *lineStream) SetTrailer(metadata.MD)       {}

func (s *lineStream) RecvMsg(request any) error {
	body, release, err := s.api.readBody(s.ctx, s.call)
	if err != nil {
		return err
	}
	defer release()
	return decode(body, request)
}

func (s *lineStream) SendMsg(reply any) error {
	line, err := marshaler().Marshal(map[string]any{"result": reply})
	if err != nil {
		return err
	}
	replies := s.call.replies
	if !replies.started {
		replies.Header().Set("Content-Type", "application/x-ndjson")
	}
	_, err = replies.Write(line)
	if err == nil {
		err = replies.control.Flush()
	}
	if err != nil {
		return status.Errorf(codes.Canceled, "the caller has gone, or does not read: %v", err)
	}
	return nil
}

// httpError is an error for which HTTP has a more exact status than its gRPC code gives.
type httpError struct {
	error
	status int
}

func withStatus(status int, err error) error { return httpError{err, status} }

func (e httpError) Unwrap() error { return e.error }

// statusOf converts a handler's error as the gRPC server does.
func statusOf(err error) *status.Status {
	if exact, ok := errors.AsType[httpError](err); ok {
		err = exact.error
	}
	if known, ok := status.FromError(err); ok {
		return known
	}
	return status.FromContextError(err)
}

func httpStatusOf(err error) int {
	if exact, ok := errors.AsType[httpError](err); ok {
		return exact.status
	}
	code := statusOf(err).Code()
	if code == codes.FailedPrecondition {
		// The library's 400 would blame the request for a lost lease.
		return http.StatusConflict
	}
	return runtime.HTTPStatusFromCode(code)
}

// answerError sends a google.rpc.Status.
func answerError(writer http.ResponseWriter, err error) {
	code := httpStatusOf(err)
	body, marshalErr := marshaler().Marshal(statusOf(err).Proto())
	if marshalErr != nil {
		http.Error(writer, err.Error(), code)
		return
	}
	header := writer.Header()
	header.Set("Content-Type", jsonType)
	header.Set("X-Content-Type-Options", "nosniff")
	if code == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", `Bearer realm="leased"`)
	}
	if refusal := wire.FromError(err); refusal != nil && refusal.RetryAfter() > 0 {
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(refusal.RetryAfter().Seconds()))))
	}
	writer.WriteHeader(code)
	_, _ = writer.Write(body)
}

// answerNoRoute also answers a preflight, and allows it nothing.
func answerNoRoute(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, writer http.ResponseWriter, request *http.Request, code int) {
	err := status.Errorf(codes.Unimplemented, "this instance has no call %.200q; /openapi.json lists its calls", request.URL.Path)
	if code == http.StatusMethodNotAllowed {
		writer.Header().Set("Allow", http.MethodPost)
		err = status.Error(codes.Unimplemented, "every call is a POST with a JSON body")
	}
	answerError(writer, withStatus(code, err))
}
