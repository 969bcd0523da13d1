package model

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

func jointWriteOf(name, other string, statements ...store.Statement) []store.Write {
	writes := writeOf(name, statements...)
	writes[0].Also = []store.TenureID{{Name: other, Generation: 1}}
	return writes
}

func TestAJointWriteLocksAndNeedsEveryFence(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.hold("a")
		other := r.hold("b")
		r.must(r.transact(func(t store.Transaction) error {
			// Two writes that share their tenures lock each fence once.
			_, err := t.Apply(slices.Concat(jointWriteOf("a", "b", Insert(data, "x")), jointWriteOf("b", "a", Insert(data, "y"))), 0)
			r.wantFailure(r.save(changeOf(other, release)), store.Conflict)
			return err
		}))
		r.apply("b", lease.Release{Generation: 1})
		_, err := r.write(jointWriteOf("a", "b", Insert(data, "z")), 0)
		r.wantFailure(err, store.Fenced)
		_, err = r.write(writeOf("a", Insert(data, "z")), 0)
		r.must(err)
	})
}

func TestUnblockKillsAJointWriteForAnyOfItsLeases(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.hold("a")
		r.hold("b")
		_, err := r.write(writeOf("a", Insert(data, "x")), 0)
		r.must(err)
		var ended atomic.Pointer[error]
		r.beside(func() {
			_, err := r.write(jointWriteOf("a", "b", Crawl(data, "x", limit/2)), 0)
			ended.Store(&err)
		})
		r.await("the write to be killed", func() bool {
			r.other.Unblock("b")
			return ended.Load() != nil
		})
		r.wantFailure(*ended.Load(), store.Conflict)
	})
}
