package upstream

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/tag"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// latencyWindow is the drivers' default for which members count as nearest.
const latencyWindow = 15 * time.Millisecond

// Route says which server may take a command. Its zero value is the primary, or any mongos.
// The driver's own selectors are internal to it.
type Route struct {
	// Server, if set, is the only one that will do, as for a cursor.
	Server address.Address
	// Session, if set, keeps a session on one mongos. Every instance picks the same.
	Session []byte
	// Preference chooses among a replica set's members. A mongos reads it from the command.
	Preference Preference
}

// Preference is a read preference. Its zero value is the primary.
type Preference struct {
	mode         readpref.Mode
	tags         []tag.Set
	maxStaleness time.Duration
}

// PreferenceOf reads a command's $readPreference.
func PreferenceOf(command protocol.Command) (Preference, error) {
	value := command.Body.Lookup("$readPreference")
	if value.IsZero() {
		return Preference{}, nil
	}
	var sent struct {
		Mode      string              `bson:"mode"`
		Tags      []map[string]string `bson:"tags"`
		Staleness int32               `bson:"maxStalenessSeconds"`
	}
	const maxBytes = 4 << 10
	if value.Type != bson.TypeEmbeddedDocument || len(value.Value) > maxBytes || value.Unmarshal(&sent) != nil {
		return Preference{}, protocol.Errorf(protocol.FailedToParse, "$readPreference is malformed")
	}
	mode, err := readpref.ModeFromString(sent.Mode)
	if err != nil {
		return Preference{}, protocol.Errorf(protocol.FailedToParse, "$readPreference has the unknown mode %q", sent.Mode)
	}
	return Preference{mode: mode, tags: tag.NewTagSetsFromMaps(sent.Tags), maxStaleness: time.Duration(sent.Staleness) * time.Second}, nil
}

// SelectServer returns the servers that will do. The driver picks one, or waits if there is none.
func (r Route) SelectServer(topology description.Topology, known []description.Server) ([]description.Server, error) {
	switch {
	case r.Server != "":
		found := where(known, func(server description.Server) bool { return server.Addr == r.Server })
		if len(found) == 0 {
			return nil, fmt.Errorf("%s is down", r.Server)
		}
		return found, nil
	case topology.Kind == description.TopologyKindSingle, topology.Kind == description.TopologyKindLoadBalanced:
		return known, nil
	case topology.Kind != description.TopologyKindSharded:
		return r.Preference.members(known), nil
	case r.Session == nil || len(known) == 0:
		return known, nil
	default:
		return []description.Server{slices.MaxFunc(known, func(a, b description.Server) int { return bytes.Compare(r.rank(a), r.rank(b)) })}, nil
	}
}

// rank orders the servers for a session, so that losing one moves only its own sessions.
func (r Route) rank(server description.Server) []byte {
	sum := sha256.Sum256(slices.Concat(r.Session, []byte(server.Addr)))
	return sum[:]
}

func (p Preference) members(known []description.Server) []description.Server {
	primary := where(known, func(server description.Server) bool { return server.Kind == description.ServerKindRSPrimary })
	if p.mode == 0 || p.mode == readpref.PrimaryMode || p.mode == readpref.PrimaryPreferredMode && len(primary) > 0 {
		return primary
	}
	var newest time.Time
	for _, server := range known {
		if server.LastWriteTime.After(newest) {
			newest = server.LastWriteTime
		}
	}
	candidates := where(known, func(server description.Server) bool {
		return server.Kind == description.ServerKindRSSecondary && (p.maxStaleness <= 0 || newest.Sub(server.LastWriteTime) <= p.maxStaleness)
	})
	if p.mode == readpref.NearestMode {
		candidates = append(candidates, primary...)
	}
	candidates = nearest(p.tagged(candidates))
	if len(candidates) == 0 && p.mode == readpref.SecondaryPreferredMode {
		return primary
	}
	return candidates
}

// tagged keeps the servers that match the first tag set that any server matches.
func (p Preference) tagged(servers []description.Server) []description.Server {
	if len(p.tags) == 0 {
		return servers
	}
	for _, tags := range p.tags {
		if found := where(servers, func(server description.Server) bool { return server.Tags.ContainsAll(tags) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func nearest(servers []description.Server) []description.Server {
	return where(servers, func(server description.Server) bool {
		return !slices.ContainsFunc(servers, func(other description.Server) bool { return other.AverageRTT+latencyWindow < server.AverageRTT })
	})
}

func where(servers []description.Server, keep func(description.Server) bool) []description.Server {
	return slices.DeleteFunc(slices.Clone(servers), func(server description.Server) bool { return !keep(server) })
}
