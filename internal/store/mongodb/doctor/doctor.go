// Package doctor examines whether a MongoDB deployment can keep the service's
// guarantees, and says what to change.
//
// It changes no data. It sees one moment, through one user's privileges: what that
// user may not read is reported as unknown, never as sound.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/store/mongodb/deployment"
)

// checkTimeout bounds each check, so that a deployment without a majority gets a
// report too.
const checkTimeout = 10 * time.Second

// Status is the outcome of a check.
type Status string

const (
	// OK needs no action.
	OK Status = "ok"
	// Warning costs availability or speed but no safety, or marks what could not be checked.
	Warning Status = "warn"
	// Failure breaks a guarantee or keeps the service from running.
	Failure Status = "FAIL"
)

// Finding is what one check saw and, unless that is OK, what to do about it.
type Finding struct {
	Check        string
	Status       Status
	Seen, Advice string
}

func ok(seen string) Finding { return Finding{Status: OK, Seen: seen} }

func warning(seen, advice string) Finding {
	return Finding{Status: Warning, Seen: seen, Advice: advice}
}

func failure(seen, advice string) Finding {
	return Finding{Status: Failure, Seen: seen, Advice: advice}
}

// Report holds the findings in the order of their checks.
type Report []Finding

// Failed reports whether any finding is a Failure.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r, func(finding Finding) bool { return finding.Status == Failure })
}

// Print writes the report as a table.
func (r Report) Print(output io.Writer) error {
	var text strings.Builder
	for _, finding := range r {
		fmt.Fprintf(&text, "%-4s  %-14s  %s\n", finding.Status, finding.Check, finding.Seen)
		if finding.Advice != "" {
			fmt.Fprintf(&text, "%22s-> %s\n", "", finding.Advice)
		}
	}
	_, err := io.WriteString(output, text.String())
	return err
}

// examination is what the checks share.
type examination struct {
	client   *mongo.Client
	database *mongo.Database
	info     deployment.Info
	// rediscovery is how long an instance needs to give up on a frozen primary.
	rediscovery time.Duration
	// config is nil if it could not be read, and noConfig then says why.
	config   *setConfig
	noConfig Finding
}

// Examine runs every check against the deployment and the service's database in it.
// It returns an error if the service could not even connect.
func Examine(ctx context.Context, uri, database string) (Report, error) {
	// Instances end stalled transactions by application name, so this is not theirs.
	settings, err := deployment.Options(uri, "leased-doctor")
	if err != nil {
		return nil, err
	}
	client, info, err := deployment.Connect(ctx, settings)
	if err != nil {
		return nil, err
	}
	defer func() {
		closing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = client.Disconnect(closing)
	}()

	e := &examination{client: client, database: client.Database(database), info: info}
	e.rediscovery = *settings.ConnectTimeout + *settings.HeartbeatInterval
	e.readConfig(ctx)
	var report Report
	for _, check := range []struct {
		name string
		run  func(context.Context) Finding
	}{
		{"topology", e.topology},
		{"version", e.version},
		{"journalling", e.journalling},
		{"privileges", e.privileges},
		{"commands", e.commands},
		{"killSessions", e.killSessions},
		{"format", e.format},
		{"gateway", e.gateway},
		{"TTL indexes", e.ttlIndexes},
		{"change streams", e.changeStreams},
		{"round trip", e.roundTrip},
		{"shortest TTL", e.shortestTTL},
	} {
		checking, cancel := context.WithTimeout(ctx, checkTimeout)
		finding := check.run(checking)
		cancel()
		finding.Check = check.name
		report = append(report, finding)
	}
	return report, ctx.Err()
}

// ask runs an administrative command with one argument.
func (e *examination) ask(ctx context.Context, command string, argument any, more ...bson.E) *mongo.SingleResult {
	return e.client.Database("admin").RunCommand(ctx, append(bson.D{{Key: command, Value: argument}}, more...))
}

// brief cuts a server's message before the copy of the command that it may carry.
func brief(err error) string {
	text, _, _ := strings.Cut(err.Error(), " to execute command")
	return text
}
