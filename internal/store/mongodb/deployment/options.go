// Package deployment reaches the MongoDB deployment that the service runs on, with
// the settings that the guarantees rest on, whatever the URI asks for.
//
// Its errors say what to change, and never repeat a password.
package deployment

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

const (
	// The driver gives up on a frozen primary after the sum of these two. Its own
	// defaults add up to 40 s, longer than the default TTL. The first also covers TLS
	// and the login, so the URI's connectTimeoutMS may raise it.
	connectTimeout    = 2 * time.Second
	heartbeatInterval = time.Second
	// selectionMargin and the connect timeout are how long a wrong URI takes to be
	// reported, unless the URI sets serverSelectionTimeoutMS.
	selectionMargin = 3 * time.Second
)

// minPoolLimit is the driver's own default.
const minPoolLimit = 100

const exampleURI = "mongodb://HOST:27017/?replicaSet=NAME"

// Options turns a URI into driver settings: primary reads, majority reads and
// journalled majority writes. Deadlines and retries are left to the caller, who
// knows which outcomes are safe to repeat.
func Options(uri, appName string) (*options.ClientOptions, error) {
	settings := options.Client().ApplyURI(uri)
	if settings.Validate() != nil {
		return nil, explainURI(uri)
	}
	journal := true
	settings.SetAppName(appName).
		SetReadPreference(readpref.Primary()).
		SetReadConcern(readconcern.Majority()).
		SetWriteConcern(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: &journal}).
		SetRetryReads(false).
		SetRetryWrites(false).
		SetHeartbeatInterval(heartbeatInterval)
	// Zero counts as too short: it means no limit, and a frozen primary would never be given up.
	if settings.ConnectTimeout == nil || *settings.ConnectTimeout < connectTimeout {
		settings.SetConnectTimeout(connectTimeout)
	}
	// A client-wide timeout would end an idle change stream.
	settings.Timeout = nil
	// With a smaller pool, slow writes and watchers could take every connection from renewals.
	if size := settings.MaxPoolSize; size != nil && *size != 0 && *size < minPoolLimit {
		settings.SetMaxPoolSize(minPoolLimit)
	}
	if settings.ServerSelectionTimeout == nil {
		settings.SetServerSelectionTimeout(*settings.ConnectTimeout + selectionMargin)
	}
	return settings, nil
}

// explainURI says what is wrong with a URI that the driver refused. The driver's
// message quotes the part that it stumbled on, so it is taken only from a copy that
// cannot hold the password.
func explainURI(uri string) error {
	if uri == "" {
		return errors.New("the MongoDB URI is empty: give one such as " + exampleURI)
	}
	scheme, rest, found := strings.Cut(uri, "://")
	if !found || (scheme != "mongodb" && scheme != "mongodb+srv") {
		return errors.New("the MongoDB URI must start with mongodb:// or mongodb+srv://, as in " + exampleURI)
	}
	credentials := ""
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		credentials, rest = "user:password@", rest[at+1:]
	}
	hosts := rest
	if end := strings.IndexAny(rest, "/?"); end >= 0 {
		hosts = rest[:end]
	}
	if options.Client().ApplyURI("mongodb://"+hosts).Validate() != nil {
		return errors.New("the MongoDB URI has no valid list of hosts: write it as mongodb://USER:PASSWORD@HOST:PORT,HOST:PORT/?replicaSet=NAME")
	}
	if err := options.Client().ApplyURI(scheme + "://" + credentials + rest).Validate(); err != nil {
		_, query, _ := strings.Cut(rest, "?")
		for option := range strings.SplitSeq(query, "&") {
			// The driver may say only "invalid option".
			alone := options.Client().ApplyURI("mongodb://" + credentials + "host/?" + option).Validate()
			if name, _, named := strings.Cut(option, "="); named && alone != nil && alone.Error() == err.Error() {
				return fmt.Errorf("the option %s in the MongoDB URI is not valid: %w", name, err)
			}
		}
		return fmt.Errorf("the MongoDB URI is not valid: %w", err)
	}
	return errors.New("the user name or password in the MongoDB URI is not valid: percent-encode any of : / ? # [ ] @ % in them")
}
