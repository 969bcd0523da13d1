package access

import (
	"fmt"
	"slices"
	"strings"
)

// ReadPolicy binds leases to the collections that they may read through the
// gateway, besides those that they may write.
type ReadPolicy struct {
	bindings []binding
}

// ParseReadPolicy reads entries of the form that ParseWritePolicy does.
func ParseReadPolicy(entries []string) (ReadPolicy, error) {
	bindings, err := parseBindings("--allow-read", entries)
	return ReadPolicy{bindings}, err
}

// Reach is what a URI may read and write: all that any of its leases may.
type Reach struct {
	leases      []string
	ownDatabase string
	writes      WritePolicy
	readable    []binding
}

// NewReach applies both policies to leases. No policy opens ownDatabase or MongoDB's own namespaces.
func NewReach(leases []string, ownDatabase string, writes WritePolicy, reads ReadPolicy) Reach {
	readable := slices.DeleteFunc(slices.Concat(writes.bindings, reads.bindings), func(b binding) bool { return !b.covers(leases) })
	return Reach{leases: leases, ownDatabase: ownDatabase, writes: writes, readable: readable}
}

// Write says why the lease may not write to the collection, or returns nil.
func (r Reach) Write(database, collection string) error {
	return r.writes.Check(r.leases, database, collection, r.ownDatabase)
}

// Read says why the lease may not read the collection, or returns nil.
func (r Reach) Read(database, collection string) error {
	namespace := database + "." + collection
	if r.Closed(database) || checkNamespace(database, collection) != nil {
		return fmt.Errorf("%.300q is not a collection that any lease may read", namespace)
	}
	if slices.ContainsFunc(r.readable, func(b binding) bool { return b.database.matches(database) && b.collection.matches(collection) }) {
		return nil
	}
	return fmt.Errorf("the policy does not let %s read %.300q; start leased with --allow-read %.600q",
		anyOf(r.leases), namespace, suggestion(r.leases[0], namespace))
}

// Closed reports whether the database is the service's own, or MongoDB's.
func (r Reach) Closed(database string) bool {
	return strings.EqualFold(database, r.ownDatabase) || checkDatabase(database) != nil
}

// ReadsSome reports whether the lease may read any collection of the database.
func (r Reach) ReadsSome(database string) bool {
	return !r.Closed(database) && slices.ContainsFunc(r.readable, func(b binding) bool { return b.database.matches(database) })
}

// ReadsAll reports whether the lease may read every collection of the database.
func (r Reach) ReadsAll(database string) bool {
	everything := pattern{isPrefix: true}
	return !r.Closed(database) &&
		slices.ContainsFunc(r.readable, func(b binding) bool { return b.database.matches(database) && b.collection == everything })
}
