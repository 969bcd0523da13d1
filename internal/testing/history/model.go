package history

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// state is one lease in the sequential model. Expiries, and calls whose outcome is
// unknown, can change it at any moment. The model does not branch on them: it takes
// such a change at the first answer that shows it, and allows none to be undone.
type state struct {
	generation int64
	held       bool
	writes     int
}

// step is one answer, with what the stored data adds to it.
type step struct {
	*Call
	// position is the write's place in the ledger, or zero.
	position int
	// invented marks a generation that was never granted.
	invented bool
	// after is the highest lower generation that some answer showed as current. No
	// order can skip it, and saying so keeps a long queue from exploding the search.
	after int64
}

func (s state) apply(next step) (bool, state) {
	switch {
	case next.showsCurrent() && s.generation < next.after:
		return false, s
	case next.Kind == Read:
		return s.writes == next.Count, s
	case next.Outcome == Unmet:
		return next.Conditional && s.writes != next.Count, s
	case next.Kind == Write && (next.position > 0 || next.Outcome == Done):
		if next.position != s.writes+1 || next.Conditional && s.writes != next.Count {
			return false, s
		}
		s.writes++
		return s.current(next)
	case next.showsCurrent():
		return s.current(next)
	case next.showsEnded() && !next.invented && next.Generation >= s.generation:
		s.generation, s.held = next.Generation, false
	case next.Kind == Get:
		s.held = false
	}
	return true, s
}

func (s state) current(next step) (bool, state) {
	legal := !next.invented && (next.Generation > s.generation || next.Generation == s.generation && s.held)
	s.generation, s.held = next.Generation, true
	return legal, s
}

func model() porcupine.Model {
	return porcupine.Model{
		Init:              func() any { return state{} },
		Step:              func(before, input, _ any) (bool, any) { return before.(state).apply(input.(step)) },
		DescribeOperation: func(input, _ any) string { return input.(step).describe() },
		DescribeState:     func(s any) string { return fmt.Sprintf("%+v", s) },
	}
}

// operations turns a lease's calls into porcupine's. All attempts of a write are one
// operation, and one that applied without ever being answered stays open for good.
func (l *lease) operations() []porcupine.Operation {
	shown := []int64{0}
	for _, call := range l.calls {
		if call.showsCurrent() {
			shown = append(shown, call.Generation)
		}
	}
	slices.Sort(shown)

	var operations []porcupine.Operation
	for _, call := range l.calls {
		returned, position := call.Answered, l.position[call.Request]
		switch answer := l.answer(call.Request); {
		case call.Kind == Write && answer == nil && position > 0 && call == l.first(call.Request):
			returned = never
		case !call.definite(), call.Kind == Purge, call.Kind == Write && call != answer:
			continue
		case call.Kind == Acquire && call != answer && !granted(call):
			// A repeated refusal says nothing new, and its long span would slow the search.
			continue
		}
		place, _ := slices.BinarySearch(shown, call.Generation)
		operations = append(operations, porcupine.Operation{
			ClientId: call.Worker,
			Input:    step{Call: call, position: position, invented: l.tenure(call.Generation) == nil, after: shown[max(place-1, 0)]},
			Call:     int64(l.asOf(call)),
			Return:   int64(returned),
		})
	}
	return operations
}

// searchTime bounds the search for one lease, which usually takes milliseconds.
const searchTime = time.Minute

// Linearize asks porcupine whether each lease's answers fit one sequential order.
// It stops at the first lease that fails, and draws it in a page in the directory.
func Linearize(history *History, directory string) (Verdict, error) {
	verdict := Verdict{Checker: "linearizable"}
	for _, l := range index(history) {
		operations := l.operations()
		verdict.Cases += len(operations)
		result := porcupine.CheckOperationsTimeout(model(), operations, searchTime)
		if result == porcupine.Ok {
			continue
		}
		page := filepath.Join(directory, url.QueryEscape(l.name)+".html")
		verdict.Violations = []string{fmt.Sprintf("%s: porcupine's result is %s; see %s", l.name, result, page)}
		_, partial := porcupine.CheckOperationsVerbose(model(), operations, searchTime)
		return verdict, porcupine.VisualizePath(model(), partial, page)
	}
	return verdict, nil
}
