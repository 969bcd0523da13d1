package server

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/testing/testcert"
	"github.com/leasedhq/leased/internal/wire"
)

const noReason = leasedv1.ErrorReason_ERROR_REASON_UNSPECIFIED

func TestEveryMethodIsGuardedAndDescribedOverHTTP(t *testing.T) {
	nobody := newAccount("nobody", "", "")
	n := withHTTPAPI(t, Config{AuthFile: authFileOf(t, nobody)})
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+nobody.credential))
	requests := requestsOf(t, "job", "leased.v1.LeaseService", "leased.v1.AdminService")
	for method, request := range requests {
		body := protojson.Format(request)
		n.post(method, body).want(t, 401, wire.Unauthenticated, "Bearer CREDENTIAL")
		n.post(method, body, "Authorization", basic).want(t, 401, wire.Unauthenticated, "Bearer CREDENTIAL")
		refused := n.post(method, body, "Authorization", "Bearer "+nobody.credential)
		refused.want(t, 403, wire.NotAllowed, "lacks the permission")
		overGRPC := callOnce(nobody.context(t), n.stubs, method, request)
		wantEqual(t, method, status.Convert(refused.err()).Message(), status.Convert(overGRPC).Message())
	}
	wantEqual(t, "the challenge", n.post(leasePath+"Get", "{}").header.Get("WWW-Authenticate"), `Bearer realm="leased"`)

	code, _ := n.running.fetch(t, "/openapi.json", visit{})
	wantEqual(t, "the document for a stranger", code, 401)
	_, text := n.running.fetch(t, "/openapi.json", nobody.visit())
	var document struct{ Paths map[string]any }
	mustSucceed(t, json.Unmarshal([]byte(text), &document))
	wantEqual(t, "the document's paths", fmt.Sprint(slices.Sorted(maps.Keys(document.Paths))), fmt.Sprint(slices.Sorted(maps.Keys(requests))))
}

func TestHTTPCallsAreCountedLoggedAndTraced(t *testing.T) {
	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	n := withHTTPAPI(t, Config{
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(reader)),
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
	})
	const trace = "0af7651916cd43dd8448eb211c80319c"
	write := fmt.Sprintf(`{"name": "job", "generation": 1, "operations": [%s]}`, protojson.Format(n.increment("count")))
	mustSucceed(t, n.post(leasePath+"Acquire", `{"name": "job", "ttl": "600s"}`, "Traceparent", "00-"+trace+"-b7ad6b7169203331-01").err())
	n.post(leasePath+"Acquire", `{"name": "job"}`).want(t, 409, wire.LeaseHeld, "")
	n.post(leasePath+"Acquire", `{"name": "job", "wait": "600s"}`, "Grpc-Timeout", "200m").want(t, 504, noReason, "deadline")
	n.post(leasePath+"Acquire", `{`).want(t, 400, wire.FieldInvalid, "")
	mustSucceed(t, n.post(leasePath+"FencedWrite", write).err())
	mustSucceed(t, n.post("/leased.v1.AdminService/Revoke", `{"name": "job", "reason": "stuck", "force": true}`).err())
	n.post(leasePath+"FencedWrite", write).want(t, 409, wire.StaleGeneration, "highest_generation")
	n.post(leasePath+"Check", `{"name": "job", "generation": "1"}`).want(t, 200, noReason, "false")
	n.wantCount("count", 1)

	wantEqual(t, "the counts", fmt.Sprint(countedCalls(t, reader)), fmt.Sprint(map[string]int{
		"Acquire ok": 1, "Acquire lease_held": 1, "Acquire deadline_exceeded": 1, "Acquire invalid_field": 1,
		"FencedWrite ok": 1, "FencedWrite stale_generation": 1, "Revoke ok": 1, "Check ok": 1,
	}))
	n.running.log.await(t, "admin action", "action", "Revoke", "reason", "stuck")
	n.running.log.await(t, "stale write refused", "lease", "job")
	testbed.Eventually(t, "a span in the caller's trace", func() bool {
		return slices.ContainsFunc(spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
			return span.Name() == "leased.v1.LeaseService/Acquire" && span.SpanContext().TraceID().String() == trace
		})
	})
}

func TestHistoryHasAnHTTPCallersCertificateAndAddress(t *testing.T) {
	authority := testcert.NewAuthority(t)
	own := authority.Issue(t, "leased")
	worker := account{entry: `- {name: worker, certificates: "cn:worker", allow: {leases: job, permissions: [hold, read]}}`}
	n := withHTTPAPI(t, Config{TLSCert: own.CertFile, TLSKey: own.KeyFile, TLSClientCA: authority.CertFile, AuthFile: authFileOf(t, worker)})
	certified := authority.ClientConfig(authority.Issue(t, "worker"))
	var address net.Addr
	ctx := httptrace.WithClientTrace(n.ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { address = got.Conn.LocalAddr() }})
	send := func(method, body string) httpAnswer {
		return exchange(n.running.jsonRequest(ctx, t, leasePath+method, body, "X-Forwarded-For", "proxy.example"), certified)
	}

	mustSucceed(t, send("Acquire", `{"name": "job"}`).err())
	acquiredFrom := address.String()
	mustSucceed(t, send("Release", `{"name": "job", "generation": 1}`).err())
	history := send("History", `{"name": "job"}`)
	history.want(t, 200, noReason, `"`+acquiredFrom+`"`)
	history.want(t, 200, noReason, `"worker"`)
	send("Acquire", `{"name": "other"}`).want(t, 403, wire.NotAllowed, "worker")
	certified = authority.ClientConfig(authority.Issue(t, "stranger"))
	send("Get", `{"name": "job"}`).want(t, 401, wire.Unauthenticated, "stranger")
}

func TestBadHTTPRequestsAreRefusedAndChangeNothing(t *testing.T) {
	n := withHTTPAPI(t, Config{})
	const acquire, good = leasePath + "Acquire", `{"name": "job"}`
	for body, phrase := range map[string]string{
		``:                               "is empty",
		`null`:                           "not a JSON AcquireRequest",
		`name=job`:                       "line 1:1",
		`{"name": "job"`:                 "unexpected EOF",
		good + good:                      "unexpected token",
		`{"name": "job", "tll": "5s"}`:   `unknown field \"tll\"`,
		`{"name": "job", "name": "job"}`: "duplicate field",
		`{"name": "job", "ttl": "5m"}`:   "Duration",
		`{"name": "job", "ttl": "0.1s"}`: "ttl must be from",
		"{\"name\": \"job\xff\"}":        "UTF-8",
		strings.Repeat("[", 100_000):     "unexpected token",
		`{"` + strings.Repeat("é", 1e5) + `":1}`: "unknown field",
	} {
		refused := n.post(acquire, body)
		refused.want(t, 400, wire.FieldInvalid, phrase)
		if len(refused.body) > 4<<10 {
			t.Errorf("a refusal has %d bytes", len(refused.body))
		}
	}
	for _, contentType := range []string{"application/x-www-form-urlencoded", "", "text/plain; application/json", "multipart/form-data"} {
		n.post(acquire, good, "Content-Type", contentType).want(t, 415, wire.FieldInvalid, "-H 'Content-Type: application/json'")
	}
	n.post(acquire, good, "Content-Encoding", "gzip").want(t, 415, wire.FieldInvalid, "uncompressed")
	for _, timeout := range []string{"soon", "5", "-5S", "0S"} {
		n.post(acquire, good, "Grpc-Timeout", timeout).want(t, 400, wire.FieldInvalid, "such as 5S")
	}
	n.post(acquire+"?ttl=5s", good).want(t, 400, wire.FieldInvalid, "JSON body")
	n.post(leasePath+"Take", good).want(t, 404, noReason, "/openapi.json")
	n.post(leasePath+"Watch", `{"lease": "job"}`).want(t, 400, wire.FieldInvalid, "unknown field")
	for _, method := range []string{http.MethodGet, http.MethodOptions} {
		request := n.running.jsonRequest(n.ctx, t, acquire, good)
		request.Method = method
		exchange(request, nil).want(t, 405, noReason, "POST")
	}
	for _, header := range []string{"Origin", "Sec-Fetch-Site", "Sec-Fetch-Dest"} {
		n.post(acquire, good, header, "null").want(t, 403, wire.NotAllowed, "web pages")
	}
	n.post(acquire, good, "Host", "site.example").want(t, 403, wire.NotAllowed, "only to localhost")

	inChunks := func(padding int) httpAnswer {
		request := n.running.jsonRequest(n.ctx, t, acquire, good+strings.Repeat(" ", padding-len(good)), "Sec-Fetch-Mode", "cors")
		request.ContentLength = -1
		return exchange(request, nil)
	}
	n.announce(wire.MaxRequestBytes+1).want(t, 413, wire.FieldInvalid, "at most 16777216 bytes")
	inChunks(wire.MaxRequestBytes+1).want(t, 413, wire.FieldInvalid, "at most 16777216 bytes")

	// Node.js sends that header, and chunks. Its tenure is the name's first.
	mustSucceed(t, inChunks(100_000).err())
	wantEqual(t, "the generation", n.state("job").GetLease().GetGeneration(), 1)
}

func TestHTTPBodiesShareTheBudgetBeforeTheyAreRead(t *testing.T) {
	n := withHTTPAPI(t, Config{})
	held := n.hold("job")
	// Together these leave less than 1 MiB of the share.
	wantEqual(t, "the first upload", n.announce(wire.MaxRequestBytes).code, http.StatusContinue)
	wantEqual(t, "the second upload", n.announce(wire.MaxRequestBytes/2-1<<16).code, http.StatusContinue)
	overGRPC := make(chan error, 1)
	go func() { overGRPC <- errorOf(n.FencedWrite(n.ctx, n.paddedWrite(held, "count", 1<<20))) }()
	refused := n.announce(1 << 20)
	refused.want(t, 429, wire.Overloaded, "large requests")
	wantEqual(t, "Retry-After", refused.header.Get("Retry-After"), "1")
	wantDetails(t, <-overGRPC, wire.Overloaded)
	mustSucceed(t, n.post(leasePath+"Renew", `{"name": "job", "generation": 1}`).err())
}

func TestTooManyHTTPCallsAreRefusedButNotRenewals(t *testing.T) {
	running, calls := &instance{readiness: newReadiness()}, semaphore.NewWeighted(1)
	release, err := running.enterHTTP(calls, leasePath+"Watch")
	mustSucceed(t, err)
	wantDetails(t, errorOf(running.enterHTTP(calls, leasePath+"Acquire")), wire.Overloaded)
	mustSucceed(t, errorOf(running.enterHTTP(calls, leasePath+"Renew")))
	mustSucceed(t, errorOf(running.enterHTTP(calls, leasePath+"RenewBundle")))
	release()
	mustSucceed(t, errorOf(running.enterHTTP(calls, leasePath+"Acquire")))
}

func (n *node) queueOverHTTP(ctx context.Context, holder string) <-chan httpAnswer {
	request := n.running.jsonRequest(ctx, n.t, leasePath+"Acquire", `{"name": "job", "wait": "600s", "holder": "`+holder+`"}`)
	answer := make(chan httpAnswer, 1)
	go func() { answer <- exchange(request, nil) }()
	return answer
}

func TestAnHTTPCallerThatDisconnectsLeavesTheQueue(t *testing.T) {
	n := withHTTPAPI(t, Config{})
	held := n.hold("job")
	ctx, disconnect := context.WithCancel(n.ctx)
	defer disconnect()
	n.queueOverHTTP(ctx, "leaver")
	n.awaitQueue("job", "leaver")
	stayer := n.queueOverHTTP(n.ctx, "stayer")
	n.awaitQueue("job", "leaver", "stayer")
	disconnect()
	n.awaitQueue("job", "stayer")
	n.release(held)
	(<-stayer).want(t, 200, noReason, `"stayer"`)
}

func TestHTTPWatchesAndWaitsEndAtShutdown(t *testing.T) {
	n := withHTTPAPI(t, Config{})
	response, err := http.DefaultTransport.RoundTrip(n.running.jsonRequest(n.ctx, t, leasePath+"Watch", `{"name": "job"}`))
	mustSucceed(t, err)
	defer response.Body.Close()
	wantEqual(t, "the type", response.Header.Get("Content-Type"), "application/x-ndjson")
	lines := bufio.NewReader(response.Body)
	next := func() (event string, failure json.RawMessage) {
		for {
			text, err := lines.ReadBytes('\n')
			mustSucceed(t, err)
			var line struct {
				Result struct{ Type string }
				Error  json.RawMessage
			}
			mustSucceed(t, json.Unmarshal(text, &line))
			if line.Result.Type != "EVENT_TYPE_HEARTBEAT" {
				return line.Result.Type, line.Error
			}
		}
	}
	expect := func(want string) {
		event, _ := next()
		wantEqual(t, "the event", event, "EVENT_TYPE_"+want)
	}
	expect("SNAPSHOT_BEGIN")
	expect("SNAPSHOT_END")
	n.hold("job")
	expect("ACQUIRED")
	waiter := n.queueOverHTTP(n.ctx, "waiter")
	n.awaitQueue("job", "waiter")

	mustSucceed(t, n.running.stop())
	(<-waiter).want(t, 503, wire.StoreUnavailable, "")
	_, failure := next()
	wantDetails(t, httpAnswer{body: string(failure)}.err(), wire.StoreUnavailable)
	_, err = lines.ReadByte()
	wantEqual(t, "the stream's end", err, io.EOF)
	if strings.Contains(n.running.log.String(), "did not finish draining") {
		t.Error("the drain ran out of time")
	}
}
