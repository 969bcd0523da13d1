package mongodb

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// maxFieldBytes keeps an error that names fields inside the 8 KiB of trailers that
// gRPC clients accept.
const maxFieldBytes = 512

// duplicateIndex names the unique index that refused a statement, or is empty.
// MongoDB gives the name only in its text, ahead of the key's values.
func (e *statementError) duplicateIndex() string {
	beforeValues, _, _ := strings.Cut(e.Message, " dup key: ")
	_, index, _ := strings.Cut(beforeValues, " index: ")
	index, _, _ = strings.Cut(index, " collation: ")
	return index
}

// invalidFields lists the first paths that a collection's validator objected to.
// A rule about no field in particular, such as $expr, adds none.
func (e *statementError) invalidFields() (fields []string) {
	size := 0
	for _, field := range brokenRuleFields(e.Info, "") {
		if size+len(field) <= maxFieldBytes && !slices.Contains(fields, field) {
			fields = append(fields, field)
			size += len(field)
		}
	}
	return fields
}

// brokenRuleFields walks a validator's report. It enters only the parts that hold
// further rules, because others, such as consideredValue, hold stored data.
func brokenRuleFields(rule bson.Raw, prefix string) (fields []string) {
	property, isProperty := rule.Lookup("propertyName").StringValueOK()
	if isProperty {
		prefix += property + "."
	}
	for _, name := range namesInRule(rule) {
		fields = append(fields, prefix+name)
	}
	for _, part := range []string{
		"details", "schemaRulesNotSatisfied", "propertiesNotSatisfied", "schemasNotSatisfied",
		"failingDependencies", "clausesNotSatisfied", "clausesSatisfied",
	} {
		for _, item := range items(rule.Lookup(part)) {
			if inner, ok := item.DocumentOK(); ok {
				fields = append(fields, brokenRuleFields(inner, prefix)...)
			}
		}
	}
	if isProperty && len(fields) == 0 {
		return []string{strings.TrimSuffix(prefix, ".")}
	}
	return fields
}

// namesInRule is the fields that a schema misses or forbids, or that a query operator tests.
func namesInRule(rule bson.Raw) (names []string) {
	for _, item := range slices.Concat(items(rule.Lookup("missingProperties")), items(rule.Lookup("additionalProperties"))) {
		if name, ok := item.StringValueOK(); ok {
			names = append(names, name)
		}
	}
	operator, _ := rule.Lookup("operatorName").StringValueOK()
	query, _ := rule.Lookup("specifiedAs").DocumentOK()
	tested, err := query.IndexErr(0)
	if err == nil && strings.HasPrefix(operator, "$") && !strings.HasPrefix(tested.Key(), "$") {
		names = append(names, tested.Key())
	}
	return names
}

// items is an array's values, or else the value itself.
func items(value bson.RawValue) []bson.RawValue {
	array, ok := value.ArrayOK()
	if !ok {
		return []bson.RawValue{value}
	}
	values, _ := array.Values()
	return values
}
