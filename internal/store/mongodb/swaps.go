package mongodb

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
)

// A change is stored only if its lease is still as the change found it. A filter can say
// so, but MongoDB plans any filter other than a bare _id, which takes longer than the write.
// A lease that this transaction has read needs none: if it has changed since, the write conflicts.

// minChecked is from how many swaps one more read costs less than their filters.
const minChecked = 8

// version is what a swap compares.
type version struct{ stamp, renewals int64 }

func versionOf(state *lease.State) version { return version{state.Stamp, state.Renewals} }

func (t *transaction) noteRead(name string, found version) {
	if t.versions == nil {
		t.versions = map[string]version{}
	}
	t.versions[name] = found
}

// readVersions reads those of the leases to be replaced, if there are enough of them.
func (t *transaction) readVersions(changes []*lease.Change) error {
	var names []string
	for _, change := range changes {
		_, read := t.versions[change.Before.Name]
		if change.Revised && change.Before.Stamp != 0 && !read {
			names = append(names, change.Before.Name)
		}
	}
	if len(names) < minChecked {
		return nil
	}
	return t.findByID(leasesCollection, names, func(name string, document bson.Raw) error {
		t.noteRead(name, version{integer(document, "stamp"), integer(document, "renewals")})
		return nil
	})
}

// forgetRenewed drops the versions of the leases that get a plain renewal, since that is written first.
func (t *transaction) forgetRenewed(changes []*lease.Change) {
	for _, change := range changes {
		if change.Renewed && !change.Revised {
			delete(t.versions, change.Before.Name)
		}
	}
}

// swapFilter matches a lease only if it is as before. It must be asked once for each
// write, since what was read says nothing of a lease that this transaction has written.
func (t *transaction) swapFilter(before *lease.State) bson.Raw {
	read, known := t.versions[before.Name]
	delete(t.versions, before.Name)
	filter := byID(before.Name)
	if !known || read != versionOf(before) {
		filter.number("stamp", before.Stamp).number("renewals", before.Renewals)
	}
	return filter.done()
}
