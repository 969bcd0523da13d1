package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/testing/testbed"
	"github.com/leasedhq/leased/internal/wire"
)

const anyPort = "127.0.0.1:0"

// launched is an instance that runs inside the test.
type launched struct {
	address, httpAddress string
	log                  *capturedLog
	// stop ends the instance and returns Run's result.
	stop func() error
}

// launch runs an instance on free ports, with a database of its own and debug logging.
func launch(t *testing.T, config Config) *launched {
	t.Helper()
	running, ready := &launched{log: &capturedLog{}}, make(chan struct{})
	if config.MongoURI == "" {
		config.MongoURI = testbed.Mongo(t)
	}
	if config.Database == "" {
		config.Database = testbed.Database(t)
	}
	config.Listen, config.HTTPListen = anyPort, anyPort
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewJSONHandler(running.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	config.OnReady = func(address, httpAddress string) {
		running.address, running.httpAddress = address, httpAddress
		close(ready)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, config) }()
	running.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	select {
	case <-ready:
		t.Cleanup(func() { mustSucceed(t, running.stop()) })
	case err := <-ended:
		t.Fatalf("the instance did not start: %v", err)
	case <-time.After(time.Minute):
		t.Fatalf("the instance did not become ready: %v\n%s", running.stop(), running.log)
	}
	return running
}

// stubs is one connection, with the API's clients on it.
type stubs struct {
	*grpc.ClientConn
	leasedv1.LeaseServiceClient
	leasedv1.AdminServiceClient
}

// dial connects with TLS unless secured is nil.
func (l *launched) dial(t *testing.T, secured *tls.Config) stubs {
	t.Helper()
	transport := insecure.NewCredentials()
	if secured != nil {
		transport = credentials.NewTLS(secured)
	}
	connection, err := grpc.NewClient(l.address, append(wire.DialOptions(), grpc.WithTransportCredentials(transport))...)
	mustSucceed(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return stubs{connection, leasedv1.NewLeaseServiceClient(connection), leasedv1.NewAdminServiceClient(connection)}
}

func (s stubs) take(ctx context.Context, t *testing.T, name, holder string) int64 {
	t.Helper()
	granted, err := s.Acquire(ctx, &leasedv1.AcquireRequest{Name: name, Holder: holder})
	mustSucceed(t, err)
	return granted.GetLease().GetGeneration()
}

func insertInto(name string, generation int64, database, collection string) *leasedv1.FencedWriteRequest {
	document := &leasedv1.Document{Encoding: &leasedv1.Document_Json{Json: `{"paid": true}`}}
	return &leasedv1.FencedWriteRequest{Name: name, Generation: generation, Operations: []*leasedv1.Operation{
		{Database: database, Collection: collection, Kind: &leasedv1.Operation_Insert{Insert: &leasedv1.Insert{Document: document}}},
	}}
}

// visit is an HTTP request. Its zero value is a plain GET with no credential.
type visit struct {
	method, host, authorization string
	secured                     *tls.Config
}

func (l *launched) fetch(t *testing.T, path string, how visit) (code int, body string) {
	t.Helper()
	scheme := "http://"
	if how.secured != nil {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(t.Context(), how.method, scheme+l.httpAddress+path, nil)
	mustSucceed(t, err)
	request.Host = how.host
	request.Header.Set("Authorization", how.authorization)
	response, err := (&http.Transport{TLSClientConfig: how.secured, DisableKeepAlives: true}).RoundTrip(request)
	mustSucceed(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	mustSucceed(t, err)
	return response.StatusCode, string(content)
}

// account is a principal with a credential of its own.
type account struct{ name, credential, entry string }

func newAccount(name, leases, permissions string) account {
	credential, hash := access.NewCredential()
	entry := fmt.Sprintf("- name: %s\n  credentials: [%s]\n", name, hash)
	if permissions != "" {
		entry += fmt.Sprintf("  allow: [{leases: [%q], permissions: [%s]}]\n", leases, permissions)
	}
	return account{name: name, credential: credential, entry: entry}
}

func (a account) context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+a.credential)
}

func (a account) visit() visit { return visit{authorization: "Bearer " + a.credential} }

func authFileOf(t *testing.T, accounts ...account) string {
	t.Helper()
	content := "principals:\n"
	for _, one := range accounts {
		content += one.entry
	}
	path := filepath.Join(t.TempDir(), "auth.yaml")
	mustSucceed(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// capturedLog collects JSON log records.
type capturedLog struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (c *capturedLog) Write(line []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.text.Write(line)
}

func (c *capturedLog) String() string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.text.String()
}

// await waits for a record with the message and the given keys and values.
func (c *capturedLog) await(t *testing.T, message string, fields ...any) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("a log record %q with %v", message, fields), func() bool {
		for line := range strings.Lines(c.String()) {
			var record map[string]any
			mustSucceed(t, json.Unmarshal([]byte(line), &record))
			matches := record["msg"] == message
			for index := 0; index < len(fields); index += 2 {
				matches = matches && fmt.Sprint(record[fmt.Sprint(fields[index])]) == fmt.Sprint(fields[index+1])
			}
			if matches {
				return true
			}
		}
		return false
	})
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, what string, err error, reason wire.Reason) {
	t.Helper()
	if wire.ReasonOf(err) != reason {
		t.Errorf("%s: got %v, want %s", what, err, wire.ReasonName(reason))
	}
}
