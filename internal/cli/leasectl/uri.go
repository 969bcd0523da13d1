package leasectl

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/leasedhq/leased/client"
	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// deploymentOption matches the options for topology, login and TLS, which describe
	// the way to MongoDB and would be wrong for the gateway.
	deploymentOption = regexp.MustCompile(`(?i)^(replicaSet|directConnection|connect|loadBalanced|(srv|auth|gssapi|tls|ssl)\w*)(=|$)`)
)

// URI prints the connection string of a tenure, which those in also fence too.
func (s *Session) URI(ctx context.Context, request *leasedv1.FencedURIRequest, also []*leasedv1.TenureID) error {
	response, err := s.pool.FencedURI(ctx, s.call(request.GetName()), request, also)
	if err != nil {
		return explain(err)
	}
	return s.print.URI(response)
}

// uriSettings is what run puts into each tenure's connection string.
type uriSettings struct {
	database string
	// options are KEY=VALUE as the user wrote them, since drivers differ in what they unescape.
	options []string
}

// readURISettings takes what is worth keeping from the URI in a variable, which may be
// unset. No error quotes the variable's name or value before it is known not to be a URI.
func readURISettings(variable, caFile string) (settings uriSettings, err error) {
	switch {
	case variable == "":
	case !variableName.MatchString(variable):
		return settings, Usagef("--uri-env takes the name of a variable, such as MONGODB_URI, and not its value")
	case strings.HasPrefix(variable, "LEASED_") && variable != envFencedURI:
		return settings, Usagef("--uri-env cannot be %s: the variables that begin with LEASED_ are leasectl's own", variable)
	}
	if held := strings.TrimSpace(os.Getenv(variable)); held != "" {
		if settings, err = parseURISettings(held); err != nil {
			return settings, Usagef("--uri-env: %s holds something other than a MongoDB connection string: %w", variable, err)
		}
	}
	if caFile != "" {
		// The gateway has the instance's certificate.
		if caFile, err = filepath.Abs(caFile); err != nil {
			return settings, err
		}
		settings.options = append(settings.options, "tlsCAFile="+strings.ReplaceAll(url.QueryEscape(caFile), "+", "%20"))
	}
	return settings, nil
}

// parseURISettings leaves the options unjudged, for they are meant for another driver than Go's.
func parseURISettings(uri string) (settings uriSettings, err error) {
	// A question mark in the password does not begin the options.
	login := uri[:strings.Index(uri, "@")+1]
	address, query, _ := strings.Cut(uri[len(login):], "?")
	// Under the plain scheme the parser asks no DNS server.
	parsed, err := connstring.Parse(strings.Replace(login+address, "mongodb+srv://", "mongodb://", 1))
	if err != nil {
		return settings, err
	}
	options := strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' })
	return uriSettings{parsed.Database, slices.DeleteFunc(options, deploymentOption.MatchString)}, nil
}

// uriVariables gives the variables that hold the tenure's URI. Without --uri-env the
// command may have no use for one, so there may be none.
func (r *runner) uriVariables(ctx context.Context, lease *client.Lease) ([]string, error) {
	optional := r.job.URIVariable == ""
	if optional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lastCallTimeout)
		defer cancel()
	}
	uri, err := lease.FencedURI(ctx, r.uri.database)
	switch {
	case errors.Is(err, client.ErrLost):
		return nil, fmt.Errorf("%w: %w", errStopped, err)
	case err != nil && optional:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("--uri-env: the command was not started, because there is no connection string for %s: %w", r.job.URIVariable, err)
	}
	// The service's URI always has options of its own.
	uri = strings.Join(append([]string{uri}, r.uri.options...), "&")
	if optional {
		return []string{envFencedURI + "=" + uri}, nil
	}
	return []string{envFencedURI + "=" + uri, r.job.URIVariable + "=" + uri}, nil
}

// inheritedEnvironment leaves out the URI of a run around this one, which is fenced by another lease.
func inheritedEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, envFencedURI+"=") })
}
