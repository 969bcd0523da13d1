package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	statusproto "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/leasedhq/leased/internal/wire"
)

const leasePath = "/leased.v1.LeaseService/"

// withHTTPAPI is a parallel test's one instance, whose gRPC stubs show what HTTP did.
func withHTTPAPI(t *testing.T, config Config) *node {
	t.Helper()
	t.Parallel()
	s := newSite(t)
	config.Database = s.own.Name()
	config.AllowWrite = []string{"*=*.*"}
	config.HTTPAPI = true
	running := launch(t, config)
	return &node{running.dial(t, nil), s, running}
}

// jsonRequest takes headers as names and values in turn.
func (l *launched) jsonRequest(ctx context.Context, t *testing.T, path, body string, headers ...string) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+l.httpAddress+path, strings.NewReader(body))
	mustSucceed(t, err)
	request.Header.Set("Content-Type", "application/json")
	for index := 0; index < len(headers); index += 2 {
		request.Header.Set(headers[index], headers[index+1])
	}
	request.Host = request.Header.Get("Host")
	return request
}

type httpAnswer struct {
	code   int
	header http.Header
	body   string
}

// exchange gives a failed connection as the code 0.
func exchange(request *http.Request, secured *tls.Config) httpAnswer {
	if secured != nil {
		request.URL.Scheme = "https"
	}
	response, err := (&http.Transport{TLSClientConfig: secured, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return httpAnswer{body: err.Error()}
	}
	defer response.Body.Close()
	return answerOf(response)
}

func answerOf(response *http.Response) httpAnswer {
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return httpAnswer{body: err.Error()}
	}
	return httpAnswer{response.StatusCode, response.Header, string(body)}
}

func (n *node) post(path, body string, headers ...string) httpAnswer {
	n.t.Helper()
	return exchange(n.running.jsonRequest(n.ctx, n.t, path, body, headers...), nil)
}

// err is the answer as a gRPC client would have it.
func (a httpAnswer) err() error {
	if a.code == http.StatusOK {
		return nil
	}
	var decoded statusproto.Status
	if err := protojson.Unmarshal([]byte(a.body), &decoded); err != nil {
		return fmt.Errorf("%d %q is not a status: %w", a.code, a.body, err)
	}
	return status.ErrorProto(&decoded)
}

func (a httpAnswer) want(t *testing.T, code int, reason wire.Reason, phrase string) {
	t.Helper()
	if a.code != code || wire.ReasonOf(a.err()) != reason || !strings.Contains(a.body, phrase) {
		t.Errorf("got %d %.500s, want %d, %s and %q", a.code, a.body, code, wire.ReasonName(reason), phrase)
	}
}

// announce sends the headers of a write of that size, and returns the first answer without sending the body.
func (n *node) announce(size int) httpAnswer {
	t := n.t
	t.Helper()
	connection, err := net.Dial("tcp", n.running.httpAddress)
	mustSucceed(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	mustSucceed(t, connection.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprintf(connection, "POST %sFencedWrite HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"+
		"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n", leasePath, size)
	mustSucceed(t, err)
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	mustSucceed(t, err)
	defer response.Body.Close()
	return answerOf(response)
}
