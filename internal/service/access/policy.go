package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/leasedhq/leased/internal/wire"
)

// WritePolicy binds leases to the collections that they may write. Its zero
// value allows nothing.
type WritePolicy struct {
	bindings []binding
}

type binding struct {
	leases, database, collection pattern
}

// ParseWritePolicy reads entries of the form LEASES=DATABASE.COLLECTION, where
// each part is a name or a prefix followed by "*".
func ParseWritePolicy(entries []string) (WritePolicy, error) {
	bindings, err := parseBindings("--allow-write", entries)
	return WritePolicy{bindings}, err
}

func parseBindings(flag string, entries []string) ([]binding, error) {
	var bindings []binding
	for _, entry := range entries {
		parsed, err := parseBinding(entry)
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", flag, entry, err)
		}
		bindings = append(bindings, parsed)
	}
	return bindings, nil
}

func parseBinding(entry string) (binding, error) {
	// The last "=" divides, because a lease's name may hold one.
	divider := strings.LastIndexByte(entry, '=')
	database, collection, found := strings.Cut(entry[divider+1:], ".")
	if divider < 0 || !found {
		return binding{}, errors.New(`write it as LEASES=DATABASE.COLLECTION, such as "settlement/*=bank.payments"`)
	}
	var parsed binding
	var err error
	if parsed.leases, err = parsePattern(entry[:divider]); err != nil {
		return binding{}, fmt.Errorf("the lease pattern %w", err)
	}
	if parsed.database, err = parsePattern(database); err != nil {
		return binding{}, fmt.Errorf("the database %w", err)
	}
	if parsed.collection, err = parsePattern(collection); err != nil {
		return binding{}, fmt.Errorf("the collection %w", err)
	}
	return parsed, checkNamespace(database, collection)
}

// Check says why none of the leases may write to the collection, or returns nil.
// No policy opens ownDatabase or MongoDB's own namespaces.
func (p WritePolicy) Check(leases []string, database, collection, ownDatabase string) error {
	if strings.EqualFold(database, ownDatabase) {
		return fmt.Errorf("database %q is the service's own, and is never writable", database)
	}
	if err := checkNamespace(database, collection); err != nil {
		return err
	}
	for _, allowed := range p.bindings {
		if allowed.covers(leases) && allowed.database.matches(database) && allowed.collection.matches(collection) {
			return nil
		}
	}
	namespace := database + "." + collection
	return fmt.Errorf("the write policy does not let %s write to %q; start leased with --allow-write %q",
		anyOf(leases), namespace, suggestion(leases[0], namespace))
}

// suggestion is an entry that would allow a namespace. For a seat it covers them all.
func suggestion(lease, namespace string) string {
	name, _ := wire.SplitSeat(lease)
	return name + "=" + namespace
}

// covers reports whether the binding is for any of the leases.
func (b binding) covers(leases []string) bool {
	return slices.ContainsFunc(leases, b.leases.matchesLease)
}

func anyOf(leases []string) string {
	if len(leases) == 1 {
		return fmt.Sprintf("lease %q", leases[0])
	}
	return fmt.Sprintf("lease %q, or any that is held with it,", leases[0])
}

func checkNamespace(database, collection string) error {
	if err := checkDatabase(database); err != nil {
		return err
	}
	if collection == "" || strings.ContainsAny(collection, "$\x00") {
		return fmt.Errorf("%q is not the name of a collection", collection)
	}
	if strings.HasPrefix(collection, "system.") || strings.HasPrefix(collection, "enxcol_.") {
		return fmt.Errorf("collection %q is MongoDB's own, and is never writable", collection)
	}
	return nil
}

func checkDatabase(database string) error {
	// MongoDB joins it to a collection with a dot, so a dot in it would move the border.
	if database == "" || strings.ContainsAny(database, ".$\x00") {
		return fmt.Errorf("%q is not the name of a database", database)
	}
	for _, reserved := range [...]string{"admin", "config", "local"} {
		if strings.EqualFold(database, reserved) {
			return fmt.Errorf("database %q is MongoDB's own, and is never writable", database)
		}
	}
	return nil
}
