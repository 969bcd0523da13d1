package gateway

import (
	"sync"
	"time"
)

// maxEntries bounds one tenure's cursors, and its sessions with a fence, on one instance.
// The end of the tenure deletes those fences in one transaction.
const maxEntries = 10_000

// table holds up to maxEntries values, and knows when each was last used. Its zero value is empty.
type table[Key comparable, Value any] struct {
	mutex   sync.Mutex
	entries map[Key]entry[Value]
}

type entry[Value any] struct {
	value Value
	used  time.Time
}

// put reports false if the table is full.
func (t *table[Key, Value]) put(key Key, value Value) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if _, known := t.entries[key]; !known && len(t.entries) == maxEntries {
		return false
	}
	if t.entries == nil {
		t.entries = map[Key]entry[Value]{}
	}
	t.entries[key] = entry[Value]{value, time.Now()}
	return true
}

func (t *table[Key, Value]) get(key Key) (Value, bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	found, ok := t.entries[key]
	if ok {
		t.entries[key] = entry[Value]{found.value, time.Now()}
	}
	return found.value, ok
}

func (t *table[Key, Value]) take(key Key) (Value, bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	found, ok := t.entries[key]
	delete(t.entries, key)
	return found.value, ok
}

// takeIdle removes and returns the values that have not been used for a time.
func (t *table[Key, Value]) takeIdle(idle time.Duration) []Value {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var taken []Value
	for key, found := range t.entries {
		if time.Since(found.used) >= idle {
			taken = append(taken, found.value)
			delete(t.entries, key)
		}
	}
	return taken
}
