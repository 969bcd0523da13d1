// Package vet is the gateway's allow-list.
//
// A command passes only if its name, each of its options and each of its stages is
// listed here, it runs no JavaScript, and the lease may use every collection that it
// names. What cannot name a collection, such as the type of a limit, is left for
// MongoDB to judge. The package does no I/O.
package vet

import (
	"bytes"
	"cmp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/service/operation"
)

// Verdict describes a command that may run.
type Verdict struct {
	// Name is the command's usual spelling. It is set whenever the name is on the allow-list.
	Name string
	Kind Kind
	// MayCreate lists the collections of a write that inserts or upserts.
	MayCreate []Namespace
}

// Namespace names a collection.
type Namespace struct{ Database, Collection string }

// vetter checks one command.
type vetter struct {
	reach   access.Reach
	command protocol.Command
	// kind starts as the rule's. An aggregate's stages can change it.
	kind Kind
	// written lists the collections that the command may change, and inserts says whether it may add documents.
	written []Namespace
	inserts bool
}

// Command vets a parsed command. Its error is a [*protocol.Error].
func Command(command protocol.Command, reach access.Reach) (Verdict, error) {
	verdict, err := vet(command, reach, commonOptions)
	if err == nil && verdict.Name == "explain" {
		err = explained(command, reach)
	}
	return verdict, err
}

func vet(command protocol.Command, reach access.Reach, common []string) (Verdict, error) {
	name := cmp.Or(spellings[command.Name], command.Name)
	rule, listed := allowed[name]
	if !listed {
		return Verdict{}, refused("the command", command.Name)
	}
	v := &vetter{reach: reach, command: command, kind: rule.kind}
	err := v.apply(rule, common)
	verdict := Verdict{Name: name, Kind: v.kind}
	if v.inserts {
		verdict.MayCreate = v.written
	}
	return verdict, err
}

func (v *vetter) apply(rule rule, common []string) error {
	command := v.command
	if command.Database == "" {
		return protocol.Errorf(protocol.FailedToParse, "the command has no $db")
	}
	if err := onlyFields(command.Body, command.Name, []string{command.Name}, rule.options, common); err != nil {
		return err
	}
	for i, sequence := range command.Sequences {
		repeated := !command.Body.Lookup(sequence.Name).IsZero() || i > 0 && command.Sequences[0].Name == sequence.Name
		if repeated || !slices.Contains(rule.sequences, sequence.Name) {
			return protocol.Errorf(protocol.FailedToParse, "%s cannot take the sequence %.100q, or has it twice", command.Name, sequence.Name)
		}
	}
	for key, value := range protocol.Fields(command.Body) {
		// The rule's check knows which parts of these are data.
		if slices.Contains(rule.sequences, string(key)) {
			continue
		}
		if err := harmless(value, false); err != nil {
			return err
		}
	}
	if rule.check == nil {
		return nil
	}
	return rule.check(v)
}

// explained vets the command inside an explain, which MongoDB plans but does not apply.
func explained(explain protocol.Command, reach access.Reach) error {
	body, _ := explain.Body.Lookup("explain").DocumentOK()
	first, err := body.IndexErr(0)
	if err != nil {
		return mistyped("explain", "a command")
	}
	// Some drivers repeat $db inside.
	if inner := body.Lookup("$db"); !inner.IsZero() && !inner.Equal(explain.Body.Lookup("$db")) {
		return protocol.Errorf(protocol.InvalidOptions, "explain and its command name different databases")
	}
	command := protocol.Command{Name: first.Key(), Database: explain.Database, Body: body}
	verdict, err := vet(command, reach, append([]string{"$db"}, explainedOptions...))
	switch {
	case err != nil:
		return err
	case verdict.Kind == Read, verdict.Kind == Write && verdict.Name != "aggregate":
		return nil
	default:
		return protocol.Errorf(protocol.CommandNotSupported, "the leased gateway explains reads and writes, but no $merge, change stream or other command")
	}
}

// onlyFields refuses a field that is in none of the lists. It refuses a repeated one
// too, since the gateway and MongoDB might each take a different copy.
func onlyFields(document bson.Raw, owner string, lists ...[]string) error {
	seen := make([][]byte, 0, 16)
	for key := range protocol.Fields(document) {
		if !slices.ContainsFunc(lists, func(list []string) bool { return slices.Contains(list, string(key)) }) {
			return refused(owner+"'s option", string(key))
		}
		if slices.ContainsFunc(seen, func(earlier []byte) bool { return bytes.Equal(earlier, key) }) {
			return protocol.Errorf(protocol.FailedToParse, "%s has the field %q twice", owner, key)
		}
		seen = append(seen, key)
	}
	return nil
}

// harmless looks through a value for what would run JavaScript or crash MongoDB. In
// data, which MongoDB stores and does not evaluate, no key is an operator.
func harmless(value bson.RawValue, data bool) error {
	if subtype, _, ok := value.BinaryOK(); ok && subtype == operation.BinaryColumn {
		return protocol.Errorf(protocol.BadValue, "binary subtype 7 is internal to MongoDB")
	}
	if _, scope, ok := value.CodeWithScopeOK(); ok {
		return harmless(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: scope}, true)
	}
	if value.Type != bson.TypeEmbeddedDocument && value.Type != bson.TypeArray {
		return nil
	}
	for key, inner := range protocol.Fields(value.Value) {
		if !data && bytes.HasPrefix(key, []byte("$")) {
			if err := harmlessOperator(key, inner); err != nil {
				return err
			}
		}
		if err := harmless(inner, data); err != nil {
			return err
		}
	}
	return nil
}

func harmlessOperator(key []byte, arguments bson.RawValue) error {
	switch {
	case operation.RunsJavaScript(key):
		return protocol.Errorf(protocol.CommandNotSupported,
			"the leased gateway refuses %.100q, which runs JavaScript on the server: use $expr and aggregation operators", key)
	case bytes.HasPrefix(key, []byte("$_internal")):
		return refused("the operator", string(key))
	case string(key) == "$convert" && operation.MayMakeColumn(arguments):
		return protocol.Errorf(protocol.BadValue, "the leased gateway needs $convert to have a constant target, other than binary subtype 7")
	}
	return nil
}

func (v *vetter) target() bson.RawValue { return v.command.Body.Index(0).Value() }

func (v *vetter) readsTarget() error { return v.reads(v.command.Name, v.target()) }

func (v *vetter) writesTarget() error {
	return v.writes(v.command.Name, v.command.Database, v.target())
}

// reads takes only a string. MongoDB would also take a UUID or another database in places.
func (v *vetter) reads(field string, collection bson.RawValue) error {
	name, ok := collection.StringValueOK()
	if !ok {
		return mistyped(field, "the name of a collection")
	}
	return unauthorized(v.reach.Read(v.command.Database, name))
}

func (v *vetter) writes(field, database string, collection bson.RawValue) error {
	name, ok := collection.StringValueOK()
	if !ok {
		return mistyped(field, "the name of a collection")
	}
	return v.writesNamespace(Namespace{database, name})
}

func (v *vetter) writesNamespace(namespace Namespace) error {
	v.written = append(v.written, namespace)
	return unauthorized(v.reach.Write(namespace.Database, namespace.Collection))
}

func (v *vetter) readsDatabase() error {
	if !v.reach.ReadsAll(v.command.Database) {
		return protocol.Errorf(protocol.Unauthorized, "%s needs a lease that may read every collection of %.100q: use $collStats",
			v.command.Name, v.command.Database)
	}
	return nil
}

func (v *vetter) openDatabase() error {
	if v.reach.Closed(v.command.Database) {
		return protocol.Errorf(protocol.Unauthorized, "%.100q is not a database that any lease may read", v.command.Database)
	}
	return nil
}

func (v *vetter) listCollections() error { return cmp.Or(v.openDatabase(), v.listingFilter()) }

// listingFilter refuses $expr. MongoDB applies it to the hidden entries too, and its errors would quote them.
func (v *vetter) listingFilter() error {
	if hasKey(v.command.Body.Lookup("filter"), "$expr") {
		return protocol.Errorf(protocol.CommandNotSupported, "the leased gateway refuses $expr in the filter of a listing: use query operators")
	}
	return nil
}

func hasKey(value bson.RawValue, name string) bool {
	if value.Type != bson.TypeEmbeddedDocument && value.Type != bson.TypeArray {
		return false
	}
	for key, inner := range protocol.Fields(value.Value) {
		if string(key) == name || hasKey(inner, name) {
			return true
		}
	}
	return false
}

func refused(what, name string) error {
	return protocol.Errorf(protocol.CommandNotSupported, "the leased gateway refuses %s %.100q: %s", what, name, instead(name))
}

func mistyped(field, want string) error {
	return protocol.Errorf(protocol.TypeMismatch, "%s must be %s", field, want)
}

func unauthorized(err error) error {
	if err != nil {
		return protocol.Errorf(protocol.Unauthorized, "%.1500s", err)
	}
	return nil
}
