package gateway_test

import (
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/gateway/gatewaytest"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// socket is a connection to a gateway with no driver, for what a driver would not send.
type socket struct {
	net.Conn
	t *testing.T
}

func dial(t *testing.T, instance *gatewaytest.Instance) *socket {
	t.Helper()
	connection, err := net.Dial("tcp", instance.Gateway)
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	must(t, connection.SetDeadline(time.Now().Add(2*time.Minute)))
	return &socket{connection, t}
}

func logIn(t *testing.T, instance *gatewaytest.Instance, held *leasedv1.Lease) *socket {
	t.Helper()
	through := dial(t, instance)
	if failure := through.logIn(password(t, instance.URI(held))); failure != nil {
		t.Fatal(failure)
	}
	return through
}

func password(t *testing.T, uri string) string {
	t.Helper()
	parsed, err := url.Parse(uri)
	must(t, err)
	token, _ := parsed.User.Password()
	return token
}

func (s *socket) logIn(token string) *protocol.Error {
	s.t.Helper()
	return protocol.Failure(s.run("$external", protocol.Document(
		protocol.Set("saslStart", 1), protocol.Set("mechanism", "PLAIN"), protocol.Set("payload", []byte("\x00leased\x00"+token)))))
}

func (s *socket) run(database string, body bson.Raw) bson.Raw {
	s.t.Helper()
	must(s.t, errorOf(s.Write(protocol.NewCommand(database, body).Message())))
	reply, err := s.receive()
	must(s.t, err)
	return reply
}

func (s *socket) receive() (bson.Raw, error) {
	header := make([]byte, protocol.HeaderBytes)
	if _, err := io.ReadFull(s, header); err != nil {
		return nil, err
	}
	rest := make([]byte, protocol.Length(header)-len(header))
	if _, err := io.ReadFull(s, rest); err != nil {
		return nil, err
	}
	return protocol.ParseReply(append(header, rest...))
}
