package doctor

import (
	"context"
	"fmt"
)

// setConfig is the part of a replica set's configuration that bears on the guarantees.
type setConfig struct {
	JournalsMajority bool             `bson:"writeConcernMajorityJournalDefault"`
	Settings         electionSettings `bson:"settings"`
}

func (e *examination) readConfig(ctx context.Context) {
	if e.info.Sharded {
		e.noConfig = warning("unknown: mongos does not show the shards' settings", "run doctor against each shard's replica set too")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var reply struct {
		Config setConfig `bson:"config"`
	}
	if err := e.ask(ctx, "replSetGetConfig", 1).Decode(&reply); err != nil {
		e.noConfig = warning("unknown: cannot read the replica set's settings: "+brief(err),
			"run doctor once as a user that also has the role clusterMonitor; the service does not need it")
		return
	}
	e.config = &reply.Config
}

// membership is how a primary describes its set, to anyone.
type membership struct {
	Name      string   `bson:"setName"`
	Electable []string `bson:"hosts"`
	Passive   []string `bson:"passives"`
	Arbiters  []string `bson:"arbiters"`
}

func (e *examination) topology(ctx context.Context) Finding {
	if e.info.Sharded {
		return warning("sharded cluster", "keep the service's own collections unsharded; a quiet shard can delay Watch and hand-offs by about 1 s")
	}
	var set membership
	if err := e.ask(ctx, "hello", 1).Decode(&set); err != nil {
		return failure("the primary did not answer: "+brief(err), "check the network and run doctor again")
	}
	return set.judge()
}

func (m membership) judge() Finding {
	holders := len(m.Electable) + len(m.Passive)
	seen := fmt.Sprintf("replica set %q; members with data: %d, arbiters: %d", m.Name, holders, len(m.Arbiters))
	majority := (holders+len(m.Arbiters))/2 + 1
	switch {
	case holders <= majority:
		return warning(seen, "every lease lapses if one member with data is down for long; for production use three members with data")
	case len(m.Electable) == 1:
		return warning(seen, "only one member can be primary; give another a priority above 0")
	}
	return ok(seen)
}

func (e *examination) version(ctx context.Context) Finding {
	var build struct {
		Version string `bson:"version"`
	}
	if err := e.ask(ctx, "buildInfo", 1).Decode(&build); err != nil {
		return warning("7.0 or later, but unknown: "+brief(err), "check the network and run doctor again")
	}
	if !e.info.BulkWrite {
		return warning("MongoDB "+build.Version, "every guarantee holds; from 8.0 on, fenced writes take fewer round trips")
	}
	return ok("MongoDB " + build.Version)
}

func (e *examination) journalling(context.Context) Finding {
	switch {
	case e.config == nil:
		return e.noConfig
	case !e.config.JournalsMajority:
		return failure("writeConcernMajorityJournalDefault is false, so a power cut can undo a change that was already reported",
			"set it to true with rs.reconfig()")
	}
	return ok("a majority write is journalled before anyone sees it")
}
