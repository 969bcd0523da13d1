//go:build unix

package main

import (
	"net"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func completionOutlastsOutage(b bed) {
	proxy := testbed.StartProxy(b.T, b.address)
	run := b.start("run", "--endpoints", proxy.Address(), "--timeout", "1ms", "--job-key", "tonight", "--",
		"sh", "-c", `trap 'exit 0' USR1; echo ready; while :; do sleep 0.05; done`)
	b.prints(run, "ready")
	proxy.DropReplies()
	run.Signal(syscall.SIGUSR1)
	b.shows("history", "(completed)")
	proxy.Heal()
	b.ends(run, 0, ``)
}

func TestAServiceWithoutMongoDBIsNotBlamedOnTheEndpoints(t *testing.T) {
	t.Parallel()
	direct, err := url.Parse(testbed.Mongo(t))
	if err != nil {
		t.Fatal(err)
	}
	proxy := testbed.StartProxy(t, direct.Host)
	instance := testbed.StartLeased(t, "mongodb://"+proxy.Address()+"/?directConnection=true", "--database", testbed.Database(t))
	proxy.Cut()
	proxy.ResetConnections()
	b := bed{t, instance.Address + "," + testbed.FreeAddress(t), "demo"}

	// Until the instance has noticed, it does not answer at all.
	var output string
	testbed.Eventually(t, "get to name MongoDB", func() bool {
		get := b.start("get", "--timeout", "1s")
		code := get.Wait()
		output = get.Output()
		return code == 1 && strings.Contains(output, "MongoDB")
	})
	if regexp.MustCompile(`--endpoints|TLS|unknown|request.id`).MatchString(output) {
		t.Errorf("get changes nothing and reached the service, but says: %s", output)
	}
}

// shows waits until a command's output holds the text.
func (b bed) shows(command, text string) {
	b.Helper()
	testbed.Eventually(b.T, command+" to show "+text, func() bool {
		process := b.start(command)
		return process.Wait() == 0 && strings.Contains(process.Output(), text)
	})
}

// loseAnswers returns the address of a relay that passes calls on, and reports
// each as failed after the service has answered it.
func (b bed) loseAnswers() string {
	upstream := b.dial()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	relay := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		// A message with no fields carries any other as unknown fields.
		var request, response emptypb.Empty
		method, _ := grpc.MethodFromServerStream(stream)
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		if err := upstream.Invoke(stream.Context(), method, &request, &response); err != nil {
			return err
		}
		return status.Error(codes.Unavailable, "the answer was lost")
	}))
	go func() { _ = relay.Serve(listener) }()
	b.Cleanup(relay.Stop)
	return listener.Addr().String()
}

func unknownWrite(b bed) {
	generation := b.prints(b.start("acquire", "--ttl", "5m", "-o", "json"), `"generation":"(\d+)"`)
	insert := []string{"--generation", generation, "--collection", testbed.Database(b.T) + ".payments", "--insert", `{"_id": 1}`}
	first := b.start("write", append(insert, "--endpoints", b.loseAnswers(), "--timeout", "100ms")...)
	b.ends(first, 1, `the outcome is unknown`)
	id := b.prints(first, `--request-id (\w+)`)
	b.ends(b.start("write", append(insert, "--request-id", id, "-o", "json")...), 0, `"inserted":"1"`)
	b.ends(b.start("write", insert...), 1, `DUPLICATE_KEY`)
}

func unknownAcquire(b bed) {
	first := b.start("acquire", "--ttl", "5m", "--endpoints", b.loseAnswers(), "--timeout", "100ms")
	b.ends(first, 1, `the outcome is unknown`)
	b.ends(b.start("acquire", "--ttl", "5m", "--request-id", b.prints(first, `--request-id (\w+)`)), 0, ``)

	unsent := b.start("acquire", "--endpoints", testbed.FreeAddress(b.T), "--timeout", "100ms")
	b.ends(unsent, 1, `no answer from the service`)
	if strings.Contains(unsent.Output(), "unknown") {
		b.Errorf("a request that was never sent has a known outcome: %s", unsent.Output())
	}
}

func unknownRevoke(b bed) {
	b.ends(b.start("acquire", "--ttl", "5m"), 0, ``)
	successor := b.queue("successor", "--", "sh", "-c", "echo ready; sleep 100")
	b.ends(b.start("revoke", "--force", "--endpoints", b.loseAnswers()), 1, `the outcome is unknown`)
	b.prints(successor, "ready")
	b.ends(b.start("get"), 0, `Holder: +successor`)
}
