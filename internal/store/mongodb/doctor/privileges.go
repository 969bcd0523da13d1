package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
)

// ownActions are what the service does in its own database.
func ownActions() []string {
	return []string{"find", "insert", "update", "remove", "changeStream", "createIndex", "listCollections"}
}

type privilege struct {
	Resource struct {
		Database   *string `bson:"db"`
		Collection string  `bson:"collection"`
		Anything   bool    `bson:"anyResource"`
	} `bson:"resource"`
	Actions []string `bson:"actions"`
}

// allows reports whether the privilege covers an action on a collection or, if that is empty, on a whole database.
func (p privilege) allows(action, database, collection string) bool {
	on := p.Resource
	inDatabase := on.Database != nil && (*on.Database == "" || *on.Database == database)
	covers := on.Anything || (inDatabase && (on.Collection == "" || on.Collection == collection))
	return covers && (slices.Contains(p.Actions, action) || slices.Contains(p.Actions, "anyAction"))
}

func (p privilege) writes() bool {
	return slices.ContainsFunc(p.Actions, func(action string) bool {
		return action == "insert" || action == "update" || action == "remove" || action == "anyAction"
	})
}

type login struct {
	Users      []bson.Raw  `bson:"authenticatedUsers"`
	Privileges []privilege `bson:"authenticatedUserPrivileges"`
}

func (e *examination) login(ctx context.Context) (login, error) {
	var status struct {
		Login login `bson:"authInfo"`
	}
	err := e.ask(ctx, "connectionStatus", 1, bson.E{Key: "showPrivileges", Value: true}).Decode(&status)
	return status.Login, err
}

func (e *examination) privileges(ctx context.Context) Finding {
	login, err := e.login(ctx)
	if err != nil {
		return warning("unknown: "+brief(err), "compare the user's roles with the one in docs/security.md")
	}
	if len(login.Users) == 0 {
		return warning("MongoDB asks for no login", "anyone who reaches it can change leases and bypass fences; turn on access control")
	}
	own, held := e.database.Name(), login.Privileges
	missing := slices.DeleteFunc(ownActions(), func(action string) bool {
		return slices.ContainsFunc(held, func(p privilege) bool { return p.allows(action, own, "") })
	})
	if len(missing) > 0 {
		return failure(fmt.Sprintf("on the database %q the user lacks: %s", own, strings.Join(missing, ", ")),
			"grant the role in docs/security.md")
	}
	return ok(fmt.Sprintf("enough on the database %q; MongoDB lets fenced writes reach %s", own, writable(held, own)))
}

// writable lists what the user may change outside the service's database.
func writable(held []privilege, own string) string {
	var names []string
	for _, p := range held {
		switch on := p.Resource; {
		case !p.writes():
		case on.Anything || (on.Database != nil && *on.Database == "" && on.Collection == ""):
			return "every database"
		case on.Database != nil && *on.Database != own && !strings.HasPrefix(on.Collection, "system."):
			names = append(names, orAny(*on.Database)+"."+orAny(on.Collection))
		}
	}
	if len(names) == 0 {
		return "no collection"
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

func orAny(name string) string {
	if name == "" {
		return "*"
	}
	return name
}

// killSessions tries both halves of ending an orphaned transaction, on a session
// that does not exist.
func (e *examination) killSessions(ctx context.Context) Finding {
	const cost = "the service stays safe, but an instance that freezes in mid-write can block a lease for over a minute; "
	admin := e.client.Database("admin", options.Database().SetReadConcern(readconcern.Local()))
	cursor, err := admin.Aggregate(ctx, mongo.Pipeline{
		{{Key: "$currentOp", Value: bson.M{"idleSessions": true, "allUsers": e.info.Sharded}}},
		{{Key: "$count", Value: "sessions"}},
	})
	if err != nil {
		advice := "use a deployment that allows $currentOp"
		if e.info.Sharded {
			advice = "grant the action inprog on the cluster, as in docs/security.md"
		}
		return warning("cannot list this user's transactions: "+brief(err), cost+advice)
	}
	_ = cursor.Close(ctx)

	// The list must not be empty: that would end every session.
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	nobody := bson.A{bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id}}}
	if err := e.ask(ctx, "killSessions", nobody).Err(); err != nil {
		return warning("not allowed: "+brief(err), cost+"use a deployment that allows killSessions, which Atlas Free and Flex do not")
	}
	return ok("orphaned transactions can be ended")
}
