// Package upstream sends commands to MongoDB as bytes, on the driver's monitored
// and pooled connections.
//
// It holds a connection only for one round trip. It adds nothing to a command but
// the cluster time, and sends nothing twice: its callers know what is safe to repeat.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/mnet"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
)

const (
	// Patience is how long a command waits for a server. It outlasts an election.
	Patience = 30 * time.Second
	// maxConnections to each server leaves room for change streams, each of which keeps one busy.
	maxConnections = 1000
	// maxIdleTime gives back the connections that a burst opened.
	maxIdleTime = time.Minute
	// retryPause lets the monitor learn of a server that has just failed.
	retryPause = 50 * time.Millisecond
)

// ErrUnreachable marks a command that got no reply. It may have run.
var ErrUnreachable = errors.New("no reply from MongoDB")

// Deployment is the gateway's own pool of connections to MongoDB.
type Deployment struct {
	topology    *topology.Topology
	wireVersion atomic.Int32
	clock       atomic.Pointer[clusterTime]
}

// clusterTime is a $clusterTime, with the signature that makes other servers accept it.
type clusterTime struct {
	time   bson.Timestamp
	signed bson.Raw
}

// Reply is MongoDB's answer, which may be an error.
type Reply struct {
	Document bson.Raw
	// Server is where a cursor in the Document lives.
	Server address.Address
	// Outage says that the Document's error tells of the server, as in an election, and not of the command.
	Outage bool
}

// Open returns once it has found a primary.
func Open(ctx context.Context, uri, appName string) (*Deployment, error) {
	settings, err := deployment.Options(uri, appName)
	if err != nil {
		return nil, err
	}
	settings.SetMinPoolSize(0).SetMaxPoolSize(maxConnections).SetMaxConnIdleTime(maxIdleTime)
	config, err := topology.NewConfig(settings, nil)
	if err != nil {
		return nil, err
	}
	d := &Deployment{}
	d.clock.Store(&clusterTime{})
	if d.topology, err = topology.New(config); err != nil {
		return nil, err
	}
	if err := d.topology.Connect(); err != nil {
		return nil, err
	}
	if _, err := d.Run(ctx, Route{}, protocol.NewCommand("admin", protocol.Document(protocol.Set("ping", 1)))); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close disconnects.
func (d *Deployment) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = d.topology.Disconnect(ctx) // It closes the connections even when it fails.
}

// WireVersion is that of the server that answered last.
func (d *Deployment) WireVersion() int32 { return d.wireVersion.Load() }

// Sharded reports whether the servers are mongos.
func (d *Deployment) Sharded() bool { return d.topology.Kind() == description.TopologyKindSharded }

// Time is the cluster time that a command will carry: its own, or the latest that MongoDB has told of.
func (d *Deployment) Time(command protocol.Command) bson.Timestamp {
	own, known := timeOf(command.Body).time, d.clock.Load().time
	if own.After(known) {
		return own
	}
	return known
}

// Run sends a command once. Its error is ctx's, or else ErrUnreachable.
func (d *Deployment) Run(ctx context.Context, route Route, command protocol.Command) (Reply, error) {
	reply, err := d.run(ctx, route, command)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return Reply{}, context.Cause(ctx)
	default:
		return Reply{}, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
}

func (d *Deployment) run(ctx context.Context, route Route, command protocol.Command) (Reply, error) {
	server, connection, err := d.connect(ctx, route)
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = connection.Close() }()
	if versions := connection.Description().WireVersion; versions != nil {
		d.wireVersion.Store(versions.Max)
	}

	if known := d.clock.Load(); known.time.After(timeOf(command.Body).time) {
		command = command.With(protocol.Set("$clusterTime", known.signed))
	}
	document, err := exchange(ctx, connection, command.Message())
	if err != nil {
		server.ProcessError(err, connection)
		return Reply{}, err
	}
	d.observe(timeOf(document))

	reply := Reply{Document: document, Server: connection.Address()}
	if protocol.Failure(document) != nil || !document.Lookup("writeConcernError").IsZero() {
		failure := driver.ExtractErrorFromServerResponse(bsoncore.Document(document))
		server.ProcessError(failure, connection)
		reply.Outage = outage(failure)
		reply.Document = withoutTopologyVersion(document)
	}
	return reply, nil
}

// connect waits up to Patience for a connection. A route to one server fails at once if that is down.
func (d *Deployment) connect(ctx context.Context, route Route) (driver.ErrorProcessor, *mnet.Connection, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		server, err := d.topology.SelectServer(ctx, route)
		if err != nil {
			return nil, nil, err
		}
		connection, err := server.Connection(ctx)
		if err == nil {
			return server.(driver.ErrorProcessor), connection, nil
		}
		if route.Server != "" || ctx.Err() != nil {
			return nil, nil, err
		}
		time.Sleep(retryPause)
	}
}

func exchange(ctx context.Context, connection *mnet.Connection, message []byte) (bson.Raw, error) {
	err := connection.Write(ctx, message)
	if err == nil {
		message, err = connection.Read(ctx)
	}
	if err != nil {
		return nil, driver.Error{Message: err.Error(), Labels: []string{driver.NetworkError}, Wrapped: err}
	}
	return protocol.ParseReply(message)
}

func outage(err error) bool {
	if failure, ok := errors.AsType[driver.Error](err); ok {
		return failure.RetryableRead()
	}
	failure, ok := errors.AsType[driver.WriteCommandError](err)
	return ok && failure.WriteConcernError != nil && driver.Error{Code: int32(failure.WriteConcernError.Code)}.RetryableRead()
}

// withoutTopologyVersion keeps a driver from taking a server's version for the gateway's.
func withoutTopologyVersion(reply bson.Raw) bson.Raw {
	changes := []protocol.Change{protocol.Drop("topologyVersion")}
	if concern, ok := reply.Lookup("writeConcernError").DocumentOK(); ok {
		changes = append(changes, protocol.Set("writeConcernError", protocol.Rewrite(concern, changes...)))
	}
	return protocol.Rewrite(reply, changes...)
}

// Repeat runs a command that is safe to send again until a server answers it, or Patience has passed.
func (d *Deployment) Repeat(ctx context.Context, route Route, command protocol.Command) (Reply, error) {
	start := time.Now()
	for {
		reply, err := d.Run(ctx, route, command)
		if !errors.Is(err, ErrUnreachable) && !reply.Outage || time.Since(start) > Patience {
			return reply, err
		}
		time.Sleep(retryPause)
	}
}

func timeOf(document bson.Raw) clusterTime {
	var found clusterTime
	found.signed, _ = document.Lookup("$clusterTime").DocumentOK()
	found.time.T, found.time.I, _ = found.signed.Lookup("clusterTime").TimestampOK()
	return found
}

func (d *Deployment) observe(seen clusterTime) {
	for known := d.clock.Load(); seen.time.After(known.time); known = d.clock.Load() {
		// The copy lets the reply be freed.
		d.clock.CompareAndSwap(known, &clusterTime{time: seen.time, signed: protocol.Rewrite(seen.signed)})
	}
}
