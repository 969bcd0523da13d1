package history

import (
	"fmt"
	"slices"
)

// watched is G9: between snapshots a watcher gets an unbroken run of a lease's
// changes. The run starts where the snapshot stood, and the last one reaches the end.
func watched(l *lease, f *findings) {
	var changes []Event
	for _, t := range l.tenures {
		changes = append(changes,
			Event{Type: Acquired, Generation: t.Generation},
			Event{Type: Ended, Generation: t.Generation, Reason: t.Reason})
	}
	for watcher, segments := range l.watches {
		for _, seen := range segments {
			if len(seen.events) > 0 || seen.last && len(changes) > 0 {
				problem := l.follow(seen, changes)
				f.require(problem == "", "watcher %d, after its snapshot at %v, %s", watcher, seen.opened, problem)
			}
		}
	}
}

// follow says what is wrong with one segment, if anything.
func (l *lease) follow(seen segment, changes []Event) string {
	// The snapshot cannot include a tenure that was asked for after it arrived.
	latest := len(changes)
	if i := slices.IndexFunc(l.tenures, func(t *tenure) bool { return t.request != nil && t.request.Sent > seen.opened }); i >= 0 {
		latest = 2 * i
	}
	events, next := seen.events, latest
	if len(events) > 0 && events[0].Type == SeenFree && events[0].Generation == 0 {
		events = events[1:]
	}
	if len(events) > 0 {
		first := events[0]
		next = slices.IndexFunc(changes, func(change Event) bool { return change.Generation == first.Generation })
		if next < 0 {
			return fmt.Sprintf("was told of generation %d, which was never granted", first.Generation)
		}
		switch first.Type {
		case SeenHeld:
			events, next = events[1:], next+1
		case SeenFree:
			events, next = events[1:], next+2
		default:
		}
		if next > latest {
			return fmt.Sprintf("missed the start of generation %d", changes[latest].Generation)
		}
	}
	for _, event := range events {
		if next == len(changes) {
			return fmt.Sprintf("got %s after the last change", event.describe())
		}
		if due := changes[next]; event.describe() != due.describe() {
			return fmt.Sprintf("got %s at %v where %s was due", event.describe(), event.Received, due.describe())
		}
		next++
	}
	if seen.last && next < len(changes) {
		return "never got " + changes[next].describe()
	}
	return ""
}

func (e Event) describe() string {
	return fmt.Sprintf("[%s %d %s]", e.Type, e.Generation, e.Reason)
}
