package lease

import (
	"cmp"
	"time"
)

// ActionKind says what an operator did.
type ActionKind string

// The actions that the history keeps. Each is the API's name in lower case.
const (
	ActionDisable   ActionKind = "disable"
	ActionEnable    ActionKind = "enable"
	ActionBan       ActionKind = "ban"
	ActionForgetJob ActionKind = "forget_job"
	ActionRetireJob ActionKind = "retire_job"
	ActionHandover  ActionKind = "handover"
)

// Action is an operator's command that changed something.
type Action struct {
	Position
	Kind       ActionKind
	At         time.Time
	By, Reason string
	// Holder and Until are those of a ban. A handover has the Holder that was to be next.
	Holder string
	Until  time.Time
	JobKey string
}

// Position orders a name's history. A tenure has the Number zero, and the actions
// that follow its grant have rising ones.
type Position struct{ Generation, Number int64 }

// Before reports whether p is the earlier one.
func (p Position) Before(other Position) bool {
	return cmp.Or(cmp.Compare(p.Generation, other.Generation), cmp.Compare(p.Number, other.Number)) < 0
}

// actionsPerRevision is far above the commands that share a change.
const actionsPerRevision = 1 << 16

// act adds an action to the history. It takes a revision, which makes its position unique.
func (c *Change) act(action Action) {
	state := c.revise()
	action.Position = Position{Generation: state.Generation, Number: state.Revision*actionsPerRevision + int64(len(c.Actions))}
	action.At = c.Now
	c.Actions = append(c.Actions, action)
}
