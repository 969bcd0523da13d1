package plain

import (
	"context"
	"slices"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// A step has at most maxStepDocuments, and maxStepBytes unless it has one statement.
	// It then takes a fraction of a second, and its commit is a small share of that.
	maxStepDocuments = 1000
	maxStepBytes     = 2 << 20
)

// window is how many documents the next step may take. It shrinks fast, because a step
// that runs out of time costs seconds.
type window int

func (w *window) grow()             { *w = min(2**w, maxStepDocuments) }
func (w *window) shrink(failed int) { *w = window(max(failed/8, 1)) }

// execution takes a list of statements through as many steps as it needs.
type execution struct {
	*command
	list
	// entries has one for each statement that is done. Only steps' answers add to it, unless the command is not retryable.
	entries []entry
	window  window
	// remedies are those that have been tried for the first statement that is not done.
	remedies   remedies
	duplicates duplicates
}

// remedies are for errors that come of the gateway's way of sending a statement.
type remedies struct {
	// apart sends it outside the group's bulkWrite, created has made its collection, and inParts splits its documents.
	apart, created, inParts bool
}

// execute returns an entry for each statement, or up to the first that failed if they are ordered.
func (c *command) execute(ctx context.Context, statements list) ([]entry, error) {
	e := &execution{command: c, list: statements, entries: make([]entry, 0, len(statements.statements)), window: maxStepDocuments}
	for !e.done() {
		if err := e.advance(ctx); err != nil {
			return nil, err
		}
	}
	return e.entries, nil
}

func (e *execution) done() bool {
	count := len(e.entries)
	return count >= len(e.statements) || e.ordered && count > 0 && e.entries[count-1].code() != 0
}

func (e *execution) rest() []store.Statement { return e.statements[len(e.entries):] }

func (e *execution) record(entries ...entry) {
	e.entries = append(e.entries, entries...)
	e.remedies = remedies{}
}

func (e *execution) advance(ctx context.Context) error {
	next := e.plan(ctx)
	if len(next.foreseen) == 0 {
		result, err := e.changeInParts(ctx, e.rest()[0])
		e.record(result)
		return err
	}
	entries, setback, err := e.take(ctx, next)
	switch {
	case err != nil:
		return err
	case setback != nil:
		return e.recover(ctx, setback, len(next.foreseen))
	case len(entries) == 0 || len(entries) > len(e.rest()):
		return errNumberReused
	}
	e.record(entries...)
	e.window.grow()
	return nil
}

// plan fills the next step. It is empty if the next statement has too many documents for one.
func (e *execution) plan(ctx context.Context) *step {
	next := &step{}
	rest := e.rest()
	size := 0
	for i := range rest[:min(len(rest), int(e.window))] {
		s := &rest[i]
		size += s.Size()
		if i > 0 && (size > maxStepBytes || !e.duplicates.sameRun(&rest[0], s)) {
			break
		}
		if s.Many && e.Retryable {
			// A retry could not tell which documents were left. MongoDB refuses it too.
			next.foreseen = append(next.foreseen, failure(protocol.InvalidOptions.Number, "Cannot use (or request) retryable writes with multi=true or limit=0"))
			if e.ordered {
				break
			}
			continue
		}
		documents := 1
		if s.Many && !e.whole {
			documents = e.estimate(ctx, s)
		}
		if next.documents+documents > maxStepDocuments || s.Many && e.remedies.inParts {
			break
		}
		next.documents += documents
		next.foreseen = append(next.foreseen, nil)
	}

	covered := rest[:len(next.foreseen)]
	e.foreseeDuplicates(ctx, covered, next.foreseen)
	for i, s := range covered {
		if next.foreseen[i] != nil {
			continue
		}
		if i == 0 && e.remedies.apart {
			s.Settings = orEmpty(s.Settings)
		}
		next.sent = append(next.sent, s)
	}
	return next
}

// recover decides what follows a step that covered some statements and applied none.
func (e *execution) recover(ctx context.Context, failed *setback, covered int) error {
	rest := e.rest()
	if failed.position >= len(rest) {
		return errNumberReused
	}
	first := &rest[0]
	if !e.ordered && failed.position >= 0 && e.duplicates.learn(&rest[failed.position], failed.report) {
		return nil
	}
	switch code := failed.report.code(); {
	case failed.position > 0:
		e.window = window(failed.position)
	case covered > 1 && (failed.position < 0 || failed.tooMuch()):
		e.window.shrink(covered)
	case failed.blocked:
		// On MongoDB too, a write waits for as long as a transaction holds its document.
	case failed.tooMuch() && first.Many && !e.whole:
		e.remedies.inParts = true
	case failed.slow:
		return e.tooSlow()
	case code == notInTransaction.Number && !e.remedies.created:
		e.remedies.created = true
		return e.create(ctx, namespaceOf(first))
	case code == notInTransaction.Number:
		return protocol.Errorf(protocol.CommandNotSupported, "the leased gateway cannot fence this write to %s, since a transaction cannot make it, "+
			"as on a capped or time-series collection: run it on a direct connection to MongoDB (%s)", namespaceOf(first), failed.report.field("errmsg"))
	case (failed.ofCommand || code == protocol.InvalidOptions.Number) && first.Settings == nil && !e.remedies.apart:
		// Its own command shows whether MongoDB fails all of that. And mongos moves a
		// document to another shard only for a statement that is alone.
		e.remedies.apart = true
	case failed.ofCommand:
		return &commandError{failed.report}
	default:
		e.record(failed.report)
	}
	return nil
}

func (c *command) tooSlow() error {
	effect := "nothing of this command was applied"
	if c.partsRemain {
		effect = "the parts of this command before it remain"
	}
	return protocol.Errorf(maxTimeExpired, "the leased gateway gives one statement %v: add an index for its filter; %s", wire.MaxWriteTime, effect)
}

// firstFailure is nil if no statement failed.
func firstFailure(entries []entry) entry {
	index := slices.IndexFunc(entries, func(e entry) bool { return e.code() != 0 })
	if index < 0 {
		return nil
	}
	return entries[index]
}
