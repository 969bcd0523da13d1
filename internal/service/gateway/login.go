package gateway

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/gateway/token"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// sessionTimeout is MongoDB's default, after which it forgets an idle session with its cursors.
const sessionTimeout = 30 * time.Minute

// login is what a token has proved about a connection.
type login struct {
	tenures Tenures
	caller  access.Caller
	reach   access.Reach
	// epoch is the store's at the time. A restore ends every login.
	epoch int64
}

func isHello(name string) bool { return name == "hello" || name == "isMaster" || name == "ismaster" }

// hello describes the gateway as a mongos, to which drivers send everything and
// behind which they expect no election. With no topologyVersion, they poll it.
func (c *connection) hello(command protocol.Command) bson.Raw {
	role := "ismaster"
	if command.Name == "hello" {
		role = "isWritablePrimary"
	}
	return protocol.OK(
		protocol.Set(role, true),
		protocol.Set("helloOk", true),
		protocol.Set("msg", "isdbgrid"),
		protocol.Set("maxBsonObjectSize", int32(protocol.MaxDocumentBytes)),
		protocol.Set("maxMessageSizeBytes", int32(protocol.MaxMessageBytes)),
		protocol.Set("maxWriteBatchSize", int32(protocol.MaxBatch)),
		protocol.Set("localTime", time.Now()),
		protocol.Set("logicalSessionTimeoutMinutes", int32(sessionTimeout/time.Minute)),
		protocol.Set("connectionId", c.id),
		protocol.Set("minWireVersion", int32(0)),
		protocol.Set("maxWireVersion", c.gateway.upstream.WireVersion()),
	)
}

// logIn takes a token as the password of SASL PLAIN. It succeeds after the tenure
// too, so that the program's error is StaleGeneration.
func (c *connection) logIn(ctx context.Context, command protocol.Command) (bson.Raw, error) {
	if c.login != nil {
		return nil, protocol.Errorf(protocol.AuthenticationFailed, "this connection has already logged in")
	}
	if mechanism, _ := command.Body.Lookup("mechanism").StringValueOK(); mechanism != "PLAIN" {
		return nil, protocol.Errorf(protocol.MechanismUnavailable, "the leased gateway needs authMechanism=PLAIN: use the URI as `leasectl uri` prints it")
	}
	// The payload is an identity, a user and a password, with a zero byte between them.
	_, payload, _ := command.Body.Lookup("payload").BinaryOK()
	password := string(payload[strings.LastIndexByte(string(payload), 0)+1:])

	config := c.gateway.config
	if config.Store.Format() < store.Format2 {
		return nil, protocol.Errorf(protocol.AuthenticationFailed, "%v", wire.NeedsUpgrade("the gateway"))
	}
	epoch := config.Store.Epoch()
	key, err := patiently(ctx, config.Store.TokenKey)
	if err != nil {
		return nil, err
	}
	claims, err := token.Open(key, password)
	if err != nil {
		return nil, protocol.Errorf(protocol.AuthenticationFailed, "%v", err)
	}
	proved := &login{
		tenures: claims.Tenures,
		caller:  config.Gate.Resume(c.peer(), claims.Caller),
		reach:   access.NewReach(store.Names(claims.Tenures), config.Database, config.WritePolicy, config.ReadPolicy),
		epoch:   epoch,
	}
	if err := proved.check(epoch); err != nil {
		return nil, protocol.Errorf(protocol.AuthenticationFailed, "%v", err)
	}
	c.login = proved
	return protocol.OK(protocol.Set("conversationId", int32(1)), protocol.Set("done", true), protocol.Set("payload", []byte{})), nil
}

// check runs for every command, so that a changed auth file governs open connections too.
func (l *login) check(epoch int64) error {
	if epoch != l.epoch {
		return token.ErrInvalid
	}
	for _, tenure := range l.tenures {
		if !l.caller.May(access.Write, tenure.Name) {
			return fmt.Errorf("the credential that fetched this URI does not have the permission write on the lease %q", tenure.Name)
		}
	}
	return nil
}
