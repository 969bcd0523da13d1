package watch

import (
	"encoding/binary"
	"hash/fnv"
	"math"

	"github.com/leasedhq/leased/internal/store"
	"github.com/leasedhq/leased/internal/wire"
)

// position is a place in the one order of events that all instances see.
type position struct {
	time  store.Time
	event int32
}

// endOf lies after every event of a time.
func endOf(time store.Time) position { return position{time, math.MaxInt32} }

func (p position) isZero() bool { return p == position{} }

func (p position) after(other position) bool {
	return p.time > other.time || p.time == other.time && p.event > other.event
}

// cursor is a position and the scope in which it means something.
type cursor struct {
	scope    uint64
	position position
}

const cursorBytes = 8 + 8 + 4

// scopeOf differs between databases, across a restore, and between selections:
// in each case what the watcher knows is no base for the events that follow.
func scopeOf(epoch int64, selection store.Selection) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(selection.Name + "\x00" + selection.Prefix))
	return hash.Sum64() ^ uint64(epoch)
}

func (c cursor) String() string {
	bytes := binary.BigEndian.AppendUint64(make([]byte, 0, 2*cursorBytes), c.scope)
	bytes = binary.BigEndian.AppendUint64(bytes, uint64(c.position.time))
	return wire.Seal(wire.WatchCursor, binary.BigEndian.AppendUint32(bytes, uint32(c.position.event)))
}

func parseCursor(text string) (cursor, error) {
	bytes, err := wire.Unseal(wire.WatchCursor, text)
	if err != nil {
		return cursor{}, err
	}
	if len(bytes) != cursorBytes {
		return cursor{}, wire.WatchCursor.Invalid()
	}
	return cursor{binary.BigEndian.Uint64(bytes), position{
		store.Time(binary.BigEndian.Uint64(bytes[8:])), int32(binary.BigEndian.Uint32(bytes[16:])),
	}}, nil
}
