// Package leasectl does the work of leasectl's commands: it calls the service,
// prints the answer, and says which exit code an outcome has.
package leasectl

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/leasedhq/leased/internal/cli/leasectl/display"
	"github.com/leasedhq/leased/internal/endpoints"
	"github.com/leasedhq/leased/internal/wire"
)

// Session is one invocation's way to the service and to the user.
type Session struct {
	connection Connection
	addresses  []string
	config     endpoints.Config
	pool       *endpoints.Pool
	print      display.Printer
	warning    sync.Once
}

// Open checks the settings and reads their files. It connects on first use.
func Open(connection Connection, printer display.Printer) (*Session, error) {
	s := &Session{connection: connection, addresses: connection.addresses(), print: printer}
	var err error
	if s.config, err = connection.config(); err != nil {
		return nil, Usagef("%w", err)
	}
	if s.pool, err = endpoints.Dial(s.addresses, s.config); err != nil {
		return nil, Usagef("%w", err)
	}
	return s, nil
}

// Close ends the connections.
func (s *Session) Close() { s.pool.Close() }

// call describes a request that is quick and safe to repeat.
func (s *Session) call(name string) endpoints.Call {
	return endpoints.Call{Key: name, Timeout: endpoints.AttemptTimeout, RetryFor: s.connection.Timeout, OnUnreachable: s.warn}
}

// warn says, once, why the command is taking so long.
func (s *Session) warn(err error) {
	s.warning.Do(func() { s.noteOutage(err) })
}

func (s *Session) noteOutage(err error) {
	if wire.ReasonOf(err) == wire.StoreUnavailable {
		s.print.Notef("no instance can serve, still trying: %v", err)
		return
	}
	s.print.Notef("no instance answers, still trying: %v", err)
}

// slowCall is for a request that may have much to do. The pool leaves a frozen
// instance much sooner than this.
func (s *Session) slowCall(name string) endpoints.Call {
	call := s.call(name)
	call.Timeout = 5 * time.Minute
	return call
}

// method is an RPC as a method expression, such as LeaseServiceClient.Get.
type method[Service, Request, Response any] func(Service, context.Context, Request, ...grpc.CallOption) (Response, error)

// send makes a call on whichever instance answers.
func send[Service, Request, Response any](
	ctx context.Context, s *Session, call endpoints.Call, rpc method[Service, Request, Response], request Request,
) (response Response, err error) {
	err = s.pool.Do(ctx, call, func(ctx context.Context, connection *endpoints.Connection) (err error) {
		service, ok := connection.Leases.(Service)
		if !ok {
			service, _ = connection.Admin.(Service)
		}
		response, err = rpc(service, ctx, request)
		return err
	})
	return response, explain(err)
}

// errOlderInstance marks a call that the instance does not know.
var errOlderInstance = errors.New("the service is too old for this: update every instance, then run `leased upgrade`")

func explainVersion(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("%w: %w", errOlderInstance, err)
	}
	return err
}

// explain says where to look when a call got no result.
func explain(err error) error {
	unanswered, ok := errors.AsType[*endpoints.Unanswered](err)
	switch {
	case !ok:
		return explainVersion(err)
	case wire.ReasonOf(unanswered.Last) == wire.StoreUnavailable:
		return fmt.Errorf("the service is reachable but cannot serve; check its MongoDB and its log: %w", err)
	case wire.FromError(unanswered.Last) != nil:
		// The service was reached, and its refusal says what is wrong.
		return err
	default:
		return fmt.Errorf("no answer from the service; check that it runs, --endpoints and the TLS flags: %w", err)
	}
}
