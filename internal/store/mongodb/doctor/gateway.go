package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/leasedhq/leased/internal/store/mongodb"
)

// gatewayActions are what drivers and ODMs need on a collection for their ordinary
// work. FencedWrite needs none of them.
func gatewayActions() []string { return []string{"find", "createIndex", "listIndexes", "changeStream"} }

// gateway goes by the collections that the user may write, since it cannot know the write policy.
func (e *examination) gateway(ctx context.Context) Finding {
	stored, err := mongodb.Describe(ctx, e.database)
	if err != nil {
		return warning("unknown: "+brief(err), "check the user's privileges, and run doctor again")
	}
	login, err := e.login(ctx)
	if err != nil {
		return warning("unknown: "+brief(err), "compare the user's roles with the one in docs/security.md")
	}
	lacks := strings.Join(gatewayLacks(login.Privileges, e.database.Name()), "; ")
	addresses := strings.Join(stored.Gateways, ", ")
	switch {
	case addresses == "" && lacks == "":
		return ok("no live instance has one")
	case addresses == "":
		return ok("no live instance has one; for one, the user would need " + lacks)
	case lacks != "":
		return warning(fmt.Sprintf("at %s; the user lacks %s", addresses, lacks),
			"MongoDB refuses the commands that need them; grant the gateway's actions in docs/security.md")
	}
	return ok("at " + addresses)
}

func gatewayLacks(held []privilege, own string) (lacks []string) {
	for _, p := range held {
		on := p.Resource
		if !p.writes() || on.Database == nil || *on.Database == own || strings.HasPrefix(on.Collection, "system.") {
			continue
		}
		missing := slices.DeleteFunc(gatewayActions(), func(action string) bool {
			return slices.ContainsFunc(held, func(other privilege) bool { return other.allows(action, *on.Database, on.Collection) })
		})
		if len(missing) > 0 {
			lacks = append(lacks, fmt.Sprintf("%s on %s.%s", strings.Join(missing, ", "), orAny(*on.Database), orAny(on.Collection)))
		}
	}
	slices.Sort(lacks)
	return slices.Compact(lacks)
}
