package mongodb

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
)

// Any change of a document costs MongoDB time for all of its bytes. So in format 2 a long
// queue moves its places out of the lease's document, into pages. Each place in a page
// has a rank, and the lease lists runs of ranks. A page never changes: a place that does
// goes back into the lease, and a page is deleted once the lease lists none of its ranks.

const (
	// pageSize is how many places a page has, and is part of the stored format. Up to
	// one fewer stay in the lease's document, until they fill one.
	pageSize = 16
	// maxShortQueue is the longest queue that makes no pages, which take a second query to read.
	maxShortQueue = 32
)

var errMissingPage = errors.New("a page of its queue is missing, as after a restore: run `leased after-restore`")

// page has the ranks from its number times pageSize. Numbers start at 1.
type page struct{ Places []lease.Waiter }

func pageOf(rank int64) int64 { return rank / pageSize }

func pageKey(name string, number int64) string { return key(name, fmt.Sprintf("%016x", number)) }

// pagesOf is the numbers of the pages that a queue uses, in rising order.
func pagesOf(queue []lease.Waiter) []int64 {
	var numbers []int64
	for i := range queue {
		number := pageOf(queue[i].Rank)
		if number != 0 && (len(numbers) == 0 || numbers[len(numbers)-1] != number) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// addPages ranks a change's queue, and writes and deletes its pages. It returns the
// rank below which places were in pages already.
func (b *saving) addPages(change *lease.Change) (pagedBelow int64) {
	name, queue := change.State.Name, change.State.Queue
	paging := b.store.Format() == store.Format2
	var unpaged []*lease.Waiter
	before := rankFinder{places: change.Before.Queue}
	for i := range queue {
		waiter := &queue[i]
		if waiter.Rank == 0 || !paging || !samePlace(waiter, before.find(waiter.Rank)) {
			waiter.Rank = 0
			unpaged = append(unpaged, waiter)
		}
	}

	next := int64(1)
	kept := pagesOf(queue)
	for _, number := range pagesOf(change.Before.Queue) {
		next = number + 1
		if _, found := slices.BinarySearch(kept, number); !found {
			b.pages = append(b.pages, b.store.statement(pagesCollection, store.Delete, byID(pageKey(name, number)).done(), nil))
		}
	}
	pagedBelow = next * pageSize

	for paging && len(queue) > maxShortQueue && len(unpaged) >= pageSize {
		var filled page
		for i, waiter := range unpaged[:pageSize] {
			waiter.Rank = next*pageSize + int64(i)
			filled.Places = append(filled.Places, *waiter)
		}
		b.pages = append(b.pages, b.store.insert(pagesCollection, encode(byID(pageKey(name, next)), &filled, pageFields).done()))
		unpaged = unpaged[pageSize:]
		next++
	}
	return pagedBelow
}

func samePlace(a, b *lease.Waiter) bool {
	return b != nil && a.Key == b.Key && bytes.Equal(a.Digest, b.Digest) && a.Holder == b.Holder &&
		a.Instance == b.Instance && a.Since.Equal(b.Since) && a.LeftAt == b.LeftAt
}

// rankFinder is fastest when it is asked for places in their order.
type rankFinder struct {
	places []lease.Waiter
	next   int
}

func (f *rankFinder) find(rank int64) *lease.Waiter {
	for range f.places {
		if f.next == len(f.places) {
			f.next = 0
		}
		place := &f.places[f.next]
		f.next++
		if place.Rank == rank {
			return place
		}
	}
	return nil
}

// queueItem is one item of a lease's stored queue: a place or, if Run is set, so many
// ranks from this one. A place that has just gone into a page is spelled out once more,
// so that the change stream needs no pages.
type queueItem struct {
	lease.Waiter
	Run int
}

func queueItems(queue []lease.Waiter, pagedBelow int64) []queueItem {
	items := make([]queueItem, 0, min(len(queue), maxShortQueue))
	for i := range queue {
		rank, last := queue[i].Rank, len(items)-1
		switch {
		case rank == 0 || rank >= pagedBelow:
			items = append(items, queueItem{Waiter: queue[i]})
		case last >= 0 && items[last].Run > 0 && items[last].Rank+int64(items[last].Run) == rank:
			items[last].Run++
		default:
			items = append(items, queueItem{Waiter: lease.Waiter{Rank: rank}, Run: 1})
		}
	}
	return items
}

// expand gives each rank of a run a blank place, for fillBlanks.
func expand(items []queueItem) (queue []lease.Waiter, ok bool) {
	length := 0
	for _, item := range items {
		if item.Run < 0 || item.Run > lease.MaxWaiters {
			return nil, false
		}
		length += max(item.Run, 1)
	}
	queue = slices.Grow(queue, length)
	for _, item := range items {
		if item.Run == 0 {
			queue = append(queue, item.Waiter)
		}
		for i := range item.Run {
			queue = append(queue, lease.Waiter{Rank: item.Rank + int64(i)})
		}
	}
	return queue, true
}

func blank(place *lease.Waiter) bool { return place.Rank != 0 && place.Key == "" }

// fillBlanks reports whether it has found every blank place among the known ones.
func fillBlanks(queue, known []lease.Waiter) bool {
	finder := rankFinder{places: known}
	for i := range queue {
		if !blank(&queue[i]) {
			continue
		}
		found := finder.find(queue[i].Rank)
		if found == nil {
			return false
		}
		queue[i] = *found
	}
	return true
}

// readPages completes a queue. Its reader must see the snapshot that the state came from.
func readPages(state *lease.State, read func(filter bson.M, limit int) ([]page, error)) error {
	var ids []string
	for _, number := range pagesOf(state.Queue) {
		ids = append(ids, pageKey(state.Name, number))
	}
	if len(ids) == 0 {
		return nil
	}
	known := make([]lease.Waiter, 0, len(ids)*pageSize)
	for batch := range slices.Chunk(ids, scanBatch) {
		pages, err := read(bson.M{"_id": bson.M{"$in": batch}}, len(batch))
		if err != nil {
			return fmt.Errorf("read the queue of %q: %w", state.Name, err)
		}
		for _, stored := range pages {
			known = append(known, stored.Places...)
		}
	}
	if !fillBlanks(state.Queue, known) {
		return fmt.Errorf("read the lease %q: %w", state.Name, errMissingPage)
	}
	return nil
}
