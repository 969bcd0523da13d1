package server

import (
	"context"
	"crypto/tls"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/tap"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

// need is what a method asks of its caller.
type need struct {
	// anyone opens the method to callers that are not identified.
	anyone bool
	// permission is needed on the request's name or under its prefix. Empty admits every principal.
	permission access.Permission
}

// needOf lists every method that may be called. One that is missing here is refused.
func needOf(method string) (needed need, listed bool) {
	switch method {
	case leasedv1.LeaseService_Acquire_FullMethodName,
		leasedv1.LeaseService_AcquireSlot_FullMethodName,
		leasedv1.LeaseService_AcquireSeat_FullMethodName,
		leasedv1.LeaseService_AcquireBounded_FullMethodName,
		leasedv1.LeaseService_Extend_FullMethodName,
		leasedv1.LeaseService_Renew_FullMethodName,
		leasedv1.LeaseService_RenewBundle_FullMethodName,
		leasedv1.LeaseService_Release_FullMethodName:
		return need{permission: access.Hold}, true
	case leasedv1.LeaseService_FencedWrite_FullMethodName,
		leasedv1.LeaseService_JointWrite_FullMethodName,
		leasedv1.LeaseService_JointURI_FullMethodName,
		leasedv1.LeaseService_FencedURI_FullMethodName:
		return need{permission: access.Write}, true
	case leasedv1.LeaseService_Watch_FullMethodName,
		leasedv1.LeaseService_Check_FullMethodName,
		leasedv1.LeaseService_Get_FullMethodName,
		leasedv1.LeaseService_List_FullMethodName,
		leasedv1.LeaseService_ListJobs_FullMethodName,
		leasedv1.LeaseService_History_FullMethodName:
		return need{permission: access.Read}, true
	case leasedv1.AdminService_Revoke_FullMethodName,
		leasedv1.AdminService_Handover_FullMethodName,
		leasedv1.AdminService_Disable_FullMethodName,
		leasedv1.AdminService_Enable_FullMethodName,
		leasedv1.AdminService_ForgetJob_FullMethodName,
		leasedv1.AdminService_RetireJob_FullMethodName,
		leasedv1.AdminService_Purge_FullMethodName:
		return need{permission: access.Admin}, true
	case reflectionv1.ServerReflection_ServerReflectionInfo_FullMethodName,
		reflectionv1alpha.ServerReflection_ServerReflectionInfo_FullMethodName:
		return need{}, true
	case healthv1.Health_Check_FullMethodName, healthv1.Health_List_FullMethodName, healthv1.Health_Watch_FullMethodName:
		return need{anyone: true}, true
	default:
		return need{}, false
	}
}

// identify attaches the caller to a new call. It runs on the call's headers, so
// a stranger's message is never buffered or decoded.
func (i *instance) identify(ctx context.Context, call *tap.Info) (context.Context, error) {
	if needed, _ := needOf(call.FullMethodName); needed.anyone {
		return ctx, nil
	}
	from, _ := peer.FromContext(ctx)
	var connection *tls.ConnectionState
	if info, secured := from.AuthInfo.(credentials.TLSInfo); secured {
		connection = &info.State
	}
	var credential string
	if values := call.Header["authorization"]; len(values) > 0 {
		credential = bearer(values[0])
	}
	return i.identifyCaller(ctx, call.FullMethodName, from.Addr.String(), credential, connection)
}

func (i *instance) identifyCaller(ctx context.Context, method, address, credential string, connection *tls.ConnectionState) (context.Context, error) {
	caller, err := i.gate.Identify(address, credential, connection)
	if err != nil {
		refusal := wire.Errorf(wire.Unauthenticated, "%v", err)
		i.observer.stranger(ctx, method, address, refusal)
		return ctx, refusal
	}
	return access.NewContext(ctx, caller), nil
}

// bearer returns the credential in an authorization header, if it holds one.
func bearer(header string) string {
	scheme, credential, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(credential)
}

type (
	named     interface{ GetName() string }
	prefixed  interface{ GetPrefix() string }
	acquiring interface {
		GetAcquire() *leasedv1.AcquireRequest
	}
)

// authorize says whether the context's caller may make the request. One with a
// prefix passes if any name under it is allowed; its handler leaves out the rest.
func authorize(ctx context.Context, method string, request any) error {
	needed, listed := needOf(method)
	caller := access.FromContext(ctx)
	switch {
	case !listed:
		return wire.Errorf(wire.NotAllowed, "no permission allows %s", method).With("principal", caller.Principal)
	case needed.anyone:
		return nil
	case !caller.Known():
		return wire.Errorf(wire.Unauthenticated, "the credential or certificate is no longer in the service's auth file")
	case needed.permission == "":
		return nil
	}

	if wrapper, ok := request.(acquiring); ok {
		request = wrapper.GetAcquire()
	}
	switch several := request.(type) {
	case *leasedv1.RenewBundleRequest:
		return authorizeAny(caller, needed.permission, several.GetTenures())
	case *leasedv1.JointWriteRequest:
		return authorizeJoint(caller, needed.permission, several.GetWrite().GetName(), several.GetAlso())
	case *leasedv1.JointURIRequest:
		return authorizeJoint(caller, needed.permission, several.GetUri().GetName(), several.GetAlso())
	}
	var name string
	if request, ok := request.(named); ok {
		name = request.GetName()
	}
	if request, ok := request.(prefixed); ok && name == "" {
		if caller.MayUnder(needed.permission, request.GetPrefix()) {
			return nil
		}
		return notAllowed(caller, needed.permission, "any lease that starts with", request.GetPrefix())
	}
	return authorizeName(caller, needed.permission, name)
}

func authorizeJoint(caller access.Caller, permission access.Permission, name string, also []*leasedv1.TenureID) error {
	if err := authorizeName(caller, permission, name); err != nil {
		return err
	}
	for _, tenure := range also {
		if err := authorizeName(caller, permission, tenure.GetName()); err != nil {
			return err
		}
	}
	return nil
}

// authorizeAny passes a bundle with any tenure that is allowed. Its handler leaves out the rest.
func authorizeAny(caller access.Caller, permission access.Permission, tenures []*leasedv1.RenewRequest) error {
	allowed := func(tenure *leasedv1.RenewRequest) bool { return caller.May(permission, tenure.GetName()) }
	if len(tenures) == 0 || slices.ContainsFunc(tenures, allowed) {
		return nil
	}
	return authorizeName(caller, permission, tenures[0].GetName())
}

func authorizeName(caller access.Caller, permission access.Permission, name string) error {
	if caller.May(permission, name) {
		return nil
	}
	if err := wire.CheckName(name); err != nil {
		return err
	}
	return notAllowed(caller, permission, "lease", name)
}

func notAllowed(caller access.Caller, permission access.Permission, what, name string) error {
	return wire.Errorf(wire.NotAllowed, "principal %q lacks the permission %s on %s %.256q", caller.Principal, permission, what, name).
		With("principal", caller.Principal).With("permission", permission)
}

func authorizeUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := authorize(ctx, info.FullMethod, request); err != nil {
		return nil, err
	}
	return next(ctx, request)
}

func authorizeStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return next(server, &authorizedStream{ServerStream: stream, method: info.FullMethod})
}

// authorizedStream checks its request on arrival and again before each reply,
// so a watch ends, by its next heartbeat, once the auth file no longer allows it.
type authorizedStream struct {
	grpc.ServerStream
	method  string
	request any
}

func (s *authorizedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	s.request = request
	return authorize(s.Context(), s.method, request)
}

func (s *authorizedStream) SendMsg(reply any) error {
	if err := authorize(s.Context(), s.method, s.request); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(reply)
}
