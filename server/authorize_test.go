package server

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

// callOnce sends one request to a method of any kind, and waits for its first reply.
func callOnce(ctx context.Context, api stubs, method string, request proto.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := api.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(&emptypb.Empty{})
}

// requestsOf makes a request about the lease for every method of the services.
func requestsOf(t *testing.T, lease string, services ...string) map[string]proto.Message {
	t.Helper()
	requests := map[string]proto.Message{}
	for _, service := range services {
		descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service))
		mustSucceed(t, err)
		methods := descriptor.(protoreflect.ServiceDescriptor).Methods()
		for index := range methods.Len() {
			input := methods.Get(index).Input()
			request := dynamicpb.NewMessage(input)
			if field := input.Fields().ByName("acquire"); field != nil {
				request.Set(field, protoreflect.ValueOfMessage((&leasedv1.AcquireRequest{Name: lease}).ProtoReflect()))
			}
			if field := input.Fields().ByName("tenures"); field != nil {
				request.Mutable(field).List().Append(protoreflect.ValueOfMessage((&leasedv1.RenewRequest{Name: lease}).ProtoReflect()))
			}
			if field := input.Fields().ByName("also"); field != nil {
				own := request.Mutable(input.Fields().ByNumber(1)).Message()
				own.Set(own.Descriptor().Fields().ByName("name"), protoreflect.ValueOfString(lease))
			}
			for _, name := range []protoreflect.Name{"name", "prefix"} {
				if field := input.Fields().ByName(name); field != nil {
					request.Set(field, protoreflect.ValueOfString(lease))
					break
				}
			}
			requests["/"+service+"/"+string(methods.Get(index).Name())] = request
		}
	}
	return requests
}

func TestEveryRegisteredMethodIsDeniedUnlessAllowed(t *testing.T) {
	t.Parallel()
	// The API's reference, stated a second time on purpose. A new RPC fails until it is here.
	documented := map[string]string{
		"Acquire": "hold", "Renew": "hold", "RenewBundle": "hold", "Release": "hold", "FencedWrite": "write", "FencedURI": "write",
		"JointWrite": "write", "JointURI": "write",
		"Watch": "read", "Check": "read", "Get": "read", "List": "read", "History": "read",
		"Revoke": "admin", "Handover": "admin", "Disable": "admin", "Enable": "admin", "ForgetJob": "admin", "Purge": "admin",
		"AcquireSlot": "hold", "AcquireSeat": "hold", "AcquireBounded": "hold", "Extend": "hold", "ListJobs": "read", "RetireJob": "admin",
	}
	accounts := []account{newAccount("nothing", "", ""), newAccount("other", "b/*", "read, hold, write, admin")}
	for _, permission := range []string{"read", "hold", "write", "admin"} {
		accounts = append(accounts, newAccount(permission, "a/*", permission))
	}
	api := launch(t, Config{AuthFile: authFileOf(t, accounts...)}).dial(t, nil)

	unstarted := (&instance{config: Config{}.withDefaults(), gate: &access.Gate{}, readiness: newReadiness()}).newGRPCServer()
	defer unstarted.Stop()
	var services []string
	for service := range unstarted.GetServiceInfo() {
		services = append(services, service)
	}
	for method, request := range requestsOf(t, "a/job", services...) {
		if strings.HasPrefix(method, "/grpc.health.") {
			mustSucceed(t, callOnce(t.Context(), api, method, request))
			continue
		}
		wantRefusal(t, method+" with no credential", callOnce(t.Context(), api, method, request), wire.Unauthenticated)
		wantRefusal(t, method+" with a wrong one", callOnce(account{credential: "wrong"}.context(t), api, method, request), wire.Unauthenticated)
		if strings.HasPrefix(method, "/grpc.reflection.") {
			continue
		}
		needed, known := documented[method[strings.LastIndexByte(method, '/')+1:]]
		if !known {
			t.Errorf("%s has no documented permission", method)
		}
		delete(documented, method[strings.LastIndexByte(method, '/')+1:])
		for _, caller := range accounts {
			err := callOnce(caller.context(t), api, method, request)
			if caller.name != needed {
				wantRefusal(t, method+" as "+caller.name, err, wire.NotAllowed)
			} else if reason := wire.ReasonOf(err); reason == wire.NotAllowed || reason == wire.Unauthenticated {
				t.Errorf("%s as %s: %v", method, caller.name, err)
			}
		}
	}
	if len(documented) > 0 {
		t.Errorf("never called: %v", documented)
	}
	everything := access.NewContext(t.Context(), access.Unrestricted("peer"))
	wantRefusal(t, "a method with no rule", authorize(everything, "/leased.v1.LeaseService/New", &leasedv1.GetRequest{Name: "a"}), wire.NotAllowed)
}

func TestTwoTeamsShareAService(t *testing.T) {
	t.Parallel()
	const all = "read, hold, write, admin"
	red, blue, data := newAccount("red", "red/*", all), newAccount("blue", "blue/*", all), testbed.Database(t)
	running := launch(t, Config{AuthFile: authFileOf(t, red, blue), AllowWrite: []string{"red/*=" + data + ".red", "blue/*=" + data + ".blue"}})
	api, asRed, asBlue := running.dial(t, nil), red.context(t), blue.context(t)
	blueGeneration := api.take(asBlue, t, "blue/held", "blue-host")
	watch, err := api.Watch(asRed, &leasedv1.WatchRequest{})
	mustSucceed(t, err)
	_, err = api.Release(asBlue, &leasedv1.ReleaseRequest{Name: "blue/idle", Generation: api.take(asBlue, t, "blue/idle", "blue-host")})
	mustSucceed(t, err)
	redGeneration := api.take(asRed, t, "red/held", "red-host")

	for name := ""; name != "red/held"; {
		event, err := watch.Recv()
		mustSucceed(t, err)
		if name = event.GetState().GetName(); strings.HasPrefix(name, "blue") {
			t.Errorf("red watched %v", event)
		}
	}
	var listed []string
	for token, more := "", true; more; more = token != "" {
		page, err := api.List(asRed, &leasedv1.ListRequest{PageSize: 1, PageToken: token})
		mustSucceed(t, err)
		for _, state := range page.GetStates() {
			listed = append(listed, state.GetName())
		}
		token = page.GetNextPageToken()
		if decoded, _ := base64.RawURLEncoding.DecodeString(token); strings.Contains(token+string(decoded), "blue") {
			t.Errorf("red's page token holds %q", decoded)
		}
	}
	if strings.Join(listed, ",") != "red/held" {
		t.Errorf("red listed %v", listed)
	}
	if _, page := running.fetch(t, "/?all=on", red.visit()); !strings.Contains(page, "red-host") || strings.Contains(page, "blue") {
		t.Errorf("red's status page:\n%s", page)
	}
	if code, page := running.fetch(t, "/lease?name=blue/held", red.visit()); code != http.StatusForbidden || strings.Contains(page, "blue-host") {
		t.Errorf("red's view of blue's lease: %d\n%s", code, page)
	}

	_, err = api.FencedWrite(asRed, insertInto("red/held", redGeneration, data, "red"))
	mustSucceed(t, err)
	_, err = api.FencedWrite(asRed, insertInto("red/held", redGeneration, data, "blue"))
	wantRefusal(t, "red's lease, blue's collection", err, wire.WriteRejected)
	_, err = api.FencedWrite(asRed, insertInto("blue/held", blueGeneration, data, "blue"))
	wantRefusal(t, "blue's lease and generation", err, wire.NotAllowed)
	_, err = api.Revoke(asRed, &leasedv1.RevokeRequest{Name: "blue/held"})
	wantRefusal(t, "revoking blue's lease", err, wire.NotAllowed)
	running.log.await(t, "admin action", "principal", "red", "action", "Revoke", "lease", "blue/held", "outcome", "not_allowed")

	for _, purger := range []struct {
		account
		want int64
	}{{red, 0}, {blue, 1}} {
		purged, err := api.Purge(purger.context(t), &leasedv1.PurgeRequest{Idle: durationpb.New(0)})
		if err != nil || purged.GetPurged() != purger.want {
			t.Errorf("%s purged %d, want %d: %v", purger.name, purged.GetPurged(), purger.want, err)
		}
	}
	_, err = api.FencedWrite(asBlue, insertInto("blue/held", blueGeneration, data, "blue"))
	mustSucceed(t, err)
}

func TestAReloadedAuthFileGovernsOpenWatches(t *testing.T) {
	t.Parallel()
	worker, viewer, newcomer := newAccount("worker", "*", "hold"), newAccount("viewer", "*", "read"), newAccount("newcomer", "*", "read")
	path := authFileOf(t, worker, viewer)
	running := launch(t, Config{AuthFile: path})
	api := running.dial(t, nil)
	watch, err := api.Watch(viewer.context(t), &leasedv1.WatchRequest{Name: "job"})
	mustSucceed(t, err)
	_, err = watch.Recv()
	mustSucceed(t, err)

	mustSucceed(t, os.WriteFile(path, []byte("principals:\n- alias: viewer\n"), 0o600))
	running.log.await(t, "reload failed; the previous version stays in force", "flag", "--auth-file")
	_, err = api.Get(viewer.context(t), &leasedv1.GetRequest{Name: "job"})
	mustSucceed(t, err)

	mustSucceed(t, os.Rename(authFileOf(t, worker, newcomer), path))
	running.log.await(t, "reloaded")
	api.take(worker.context(t), t, "job", "unseen")
	for err == nil {
		var event *leasedv1.WatchResponse
		if event, err = watch.Recv(); event.GetState() != nil {
			t.Errorf("a removed principal watched %v", event)
		}
	}
	wantRefusal(t, "the open watch", err, wire.Unauthenticated)
	_, err = api.Get(newcomer.context(t), &leasedv1.GetRequest{Name: "job"})
	mustSucceed(t, err)
}

func TestNoCredentialReachesALogAnErrorOrAPage(t *testing.T) {
	t.Parallel()
	known, unknown := newAccount("known", "a", "read"), newAccount("unknown", "", "")
	running := launch(t, Config{AuthFile: authFileOf(t, known)})
	api := running.dial(t, nil)
	var seen strings.Builder
	for _, caller := range []account{known, unknown} {
		for _, name := range []string{"a", "b"} {
			reply, err := api.Get(caller.context(t), &leasedv1.GetRequest{Name: name})
			_, page := running.fetch(t, "/lease?name="+name, caller.visit())
			fmt.Fprintln(&seen, reply, err, wire.FromError(err), page)
		}
	}
	running.log.await(t, "access denied", "method", "HTTP")
	running.log.await(t, "access denied", "method", "Get", "principal", "known")
	running.log.await(t, "finished call", "grpc.method", "Get")
	if all := seen.String() + running.log.String(); strings.Contains(all, known.credential) || strings.Contains(all, unknown.credential) {
		t.Errorf("a credential appears in:\n%s", all)
	}
}
