package deployment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	wireVersion70 = 21
	wireVersion80 = 25

	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeMechanismUnavailable = 334
	codeAtlasError           = 8000

	// electionWait outlasts an election at MongoDB's default settings, so that an
	// instance can start during one.
	electionWait = 30 * time.Second
	retryPause   = 100 * time.Millisecond
)

// Info is what differs between the deployments that the service runs on.
type Info struct {
	// Sharded is true behind mongos.
	Sharded bool
	// BulkWrite is true if Client.BulkWrite works, as it does from MongoDB 8.0.
	BulkWrite bool
}

// hello is a server's description of itself.
type hello struct {
	Primary     bool     `bson:"isWritablePrimary"`
	SetName     string   `bson:"setName"`
	Unassigned  bool     `bson:"isreplicaset"`
	Hosts       []string `bson:"hosts"`
	Message     string   `bson:"msg"`
	WireVersion int      `bson:"maxWireVersion"`
}

func (h hello) sharded() bool { return h.Message == "isdbgrid" }

// unfit says why the service cannot run on this server's deployment, if so.
func (h hello) unfit() error {
	switch {
	case h.WireVersion < wireVersion70:
		return errors.New("this MongoDB is older than 7.0: upgrade it")
	case h.Unassigned:
		return errors.New("this MongoDB is not yet a member of a replica set: run rs.initiate() on it, or add it to one")
	case h.SetName == "" && !h.sharded():
		return errors.New("this MongoDB is a standalone server, which has no transactions or change streams: " +
			"restart it with --replSet rs0 and run rs.initiate() once (one member is enough), or try `leased dev`")
	}
	return nil
}

// Connect returns a client of a deployment that the service can run on. It waits
// out an election, but not a deployment that does not answer.
func Connect(ctx context.Context, settings *options.ClientOptions) (*mongo.Client, Info, error) {
	client, err := mongo.Connect(settings)
	if err != nil {
		return nil, Info{}, fmt.Errorf("the MongoDB URI is not usable: %w", err)
	}
	server, err := reachPrimary(ctx, client, settings)
	if err != nil {
		closing, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		_ = client.Disconnect(closing)
		return nil, Info{}, err
	}
	return client, Info{Sharded: server.sharded(), BulkWrite: server.WireVersion >= wireVersion80}, nil
}

func reachPrimary(ctx context.Context, client *mongo.Client, settings *options.ClientOptions) (hello, error) {
	for start := time.Now(); ; {
		server, err := greet(ctx, client, electionWait)
		if err == nil {
			return server, admit(ctx, client, settings, server)
		}
		if hasCode(err, codeAuthenticationFailed, codeMechanismUnavailable, codeAtlasError) {
			return hello{}, errors.New("MongoDB refused the credentials: check the user name, the password, authSource and authMechanism in the URI")
		}
		final, err := diagnose(ctx, settings, err)
		if ctx.Err() != nil {
			return hello{}, fmt.Errorf("connect to MongoDB: %w", ctx.Err())
		}
		if final || time.Since(start) > electionWait {
			return hello{}, err
		}
		time.Sleep(retryPause)
	}
}

func greet(ctx context.Context, client *mongo.Client, timeout time.Duration) (hello, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var server hello
	err := client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&server)
	return server, err
}

func admit(ctx context.Context, client *mongo.Client, settings *options.ClientOptions, server hello) error {
	if err := server.unfit(); err != nil {
		return err
	}
	// Otherwise the primary has only just stepped down, and the driver finds the next.
	if direct := settings.Direct; direct != nil && *direct && !server.Primary {
		return errors.New("the MongoDB URI leads to one member that is not the primary: remove directConnection and list every member")
	}
	// Anyone may say hello. This needs a login, if logins are on, but no privilege.
	ctx, cancel := context.WithTimeout(ctx, electionWait)
	defer cancel()
	_, err := client.ListDatabaseNames(ctx, bson.D{}, options.ListDatabases().SetAuthorizedDatabases(true))
	if hasCode(err, codeUnauthorized) {
		return errors.New("MongoDB requires a login: put one in the URI, as in mongodb://USER:PASSWORD@HOST:27017/?replicaSet=NAME")
	}
	return nil
}

// diagnose asks the URI's hosts directly why no primary was found. The answer is
// final unless an election may still bring one.
func diagnose(ctx context.Context, settings *options.ClientOptions, cause error) (final bool, err error) {
	slowAdvice := fmt.Sprintf("if connecting and logging in take over %s, raise connectTimeoutMS", *settings.ConnectTimeout)
	server, answered := greetAny(ctx, settings, settings.Hosts)
	if !answered {
		return true, fmt.Errorf("cannot reach MongoDB at %s: check that it is running, and the hosts, ports and TLS settings in the URI; %s (%w)",
			strings.Join(settings.Hosts, ", "), slowAdvice, cause)
	}
	if err := server.unfit(); err != nil {
		return true, err
	}
	if named := settings.ReplicaSet; named != nil && server.sharded() {
		return true, errors.New("the MongoDB URI names a replica set but leads to mongos: remove replicaSet from it")
	} else if named != nil && *named != server.SetName {
		return true, fmt.Errorf("the MongoDB URI names the replica set %q, but the server belongs to %q: correct replicaSet in it", *named, server.SetName)
	}
	if _, answered := greetAny(ctx, settings, server.Hosts); !answered && !server.sharded() {
		return true, fmt.Errorf("the replica set calls its members %s, which cannot be reached from here: "+
			"make those names reachable or, for a single member, add directConnection=true to the URI", strings.Join(server.Hosts, ", "))
	}
	return false, fmt.Errorf("MongoDB answers but offers no primary: check that most of its members are up and reachable; %s (%w)", slowAdvice, cause)
}

// greetAny returns the answer of any of the hosts, each asked on its own. It prefers
// one that is fit, since a set may have a member that is still joining.
func greetAny(ctx context.Context, settings *options.ClientOptions, hosts []string) (hello, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan hello, len(hosts))
	var asking sync.WaitGroup
	for _, host := range hosts {
		asking.Go(func() {
			direct := options.Client().SetHosts([]string{host}).SetDirect(true).SetDialer(settings.Dialer)
			direct.TLSConfig = settings.TLSConfig
			client, err := mongo.Connect(direct)
			if err != nil {
				return
			}
			defer func() { _ = client.Disconnect(ctx) }()
			if server, err := greet(ctx, client, *settings.ConnectTimeout); err == nil {
				answers <- server
				if server.unfit() == nil {
					cancel()
				}
			}
		})
	}
	asking.Wait()
	close(answers)
	best, answered := <-answers
	for server := range answers {
		if server.unfit() == nil {
			best = server
		}
	}
	return best, answered
}

func hasCode(err error, codes ...int) bool {
	refusal, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, refusal.HasErrorCode)
}
