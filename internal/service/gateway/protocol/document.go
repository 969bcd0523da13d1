package protocol

import (
	"fmt"
	"iter"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

const (
	lengthBytes        = 4
	emptyDocumentBytes = lengthBytes + 1
	// MaxDepth is MongoDB's own limit on the nesting of a command.
	MaxDepth = 200
)

// checkDocument checks all levels of a document whose length prefix is right. The
// driver's Validate stays at the top level, and its decoder recurses without limit.
func checkDocument(document []byte, depth int) error {
	if depth > MaxDepth {
		return Errorf(Overflow, "the command is nested more than %d levels deep", MaxDepth)
	}
	if len(document) < emptyDocumentBytes || document[len(document)-1] != 0 {
		return Errorf(InvalidBSON, "a document does not end in a zero byte")
	}
	for rest := document[lengthBytes : len(document)-1]; len(rest) > 0; {
		element, after, ok := bsoncore.ReadElement(rest)
		if !ok {
			return Errorf(InvalidBSON, "an element of type 0x%02x is cut short or unknown", rest[0])
		}
		value, err := element.ValueErr()
		if err != nil {
			return Errorf(InvalidBSON, "an element of type 0x%02x is cut short", rest[0])
		}
		if err := checkValue(value, depth); err != nil {
			return err
		}
		rest = after
	}
	return nil
}

func checkValue(value bsoncore.Value, depth int) error {
	sound := true
	switch value.Type {
	case bsoncore.TypeEmbeddedDocument, bsoncore.TypeArray:
		return checkDocument(value.Data, depth+1)
	case bsoncore.TypeCodeWithScope:
		_, scope, ok := value.CodeWithScopeOK()
		if ok {
			return checkDocument(scope, depth+1)
		}
		sound = false
	case bsoncore.TypeString, bsoncore.TypeSymbol, bsoncore.TypeJavaScript:
		sound = isString(value.Data)
	case bsoncore.TypeDBPointer:
		sound = isString(value.Data[:max(len(value.Data)-len(bson.ObjectID{}), 0)])
	case bsoncore.TypeBinary:
		_, _, sound = value.BinaryOK()
	case bsoncore.TypeBoolean:
		sound = value.Data[0] <= 1
	}
	if !sound {
		return Errorf(InvalidBSON, "a value of type %s is malformed", value.Type)
	}
	return nil
}

func isString(data []byte) bool { return len(data) > lengthBytes && data[len(data)-1] == 0 }

// Fields yields the fields of a sound document or array, repeated ones too.
func Fields(document []byte) iter.Seq2[[]byte, bson.RawValue] {
	return func(yield func([]byte, bson.RawValue) bool) {
		if len(document) < emptyDocumentBytes {
			return
		}
		for rest := document[lengthBytes : len(document)-1]; len(rest) > 0; {
			var element bsoncore.Element
			element, rest, _ = bsoncore.ReadElement(rest)
			key := element.KeyBytes()
			if !yield(key, bson.RawValue{Type: bson.Type(element[0]), Value: element[len(key)+2:]}) {
				return
			}
		}
	}
}

// Documents lists an array of at most MaxBatch documents, or reports that the value is something else.
func Documents(array bson.RawValue) ([]bson.Raw, bool) {
	if array.Type != bson.TypeArray {
		return nil, false
	}
	var documents []bson.Raw
	for _, value := range Fields(array.Value) {
		if value.Type != bson.TypeEmbeddedDocument || len(documents) == MaxBatch {
			return nil, false
		}
		documents = append(documents, value.Value)
	}
	return documents, true
}

// Change sets or drops one field of a document.
type Change struct {
	name  string
	value bson.RawValue
}

// Set gives a field a value, which must be of a type that BSON can hold. A zero
// bson.RawValue or a nil bson.Raw drops the field.
func Set(name string, value any) Change {
	switch value := value.(type) {
	case bson.RawValue:
		return Change{name, value}
	case bson.Raw:
		if value == nil {
			return Drop(name)
		}
		return Change{name, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: value}}
	}
	kind, data, err := bson.MarshalValue(value)
	if err != nil {
		panic(fmt.Sprintf("the field %s cannot be BSON: %v", name, err))
	}
	return Change{name, bson.RawValue{Type: kind, Value: data}}
}

// Drop removes a field.
func Drop(name string) Change { return Change{name: name} }

// Document makes a document of the fields, in their order.
func Document(fields ...Change) bson.Raw { return Rewrite(nil, fields...) }

// Rewrite copies a sound document with changes to different fields. A field that is
// set keeps its place and loses any repeats, or follows at the end if it is new.
func Rewrite(document bson.Raw, changes ...Change) bson.Raw {
	size := len(document) + emptyDocumentBytes
	for _, change := range changes {
		size += len(change.name) + len(change.value.Value) + 2
	}
	start, result := bsoncore.AppendDocumentStart(make([]byte, 0, size))
	pending := append(make([]Change, 0, 16), changes...)
	for key, value := range Fields(document) {
		changed := slices.IndexFunc(pending, func(change Change) bool { return change.name == string(key) })
		if changed < 0 {
			result = appendField(result, string(key), value)
			continue
		}
		result = appendField(result, string(key), pending[changed].value)
		pending[changed].value = bson.RawValue{}
	}
	for _, change := range pending {
		result = appendField(result, change.name, change.value)
	}
	result = append(result, 0)
	return bsoncore.UpdateLength(result, start, int32(len(result)))
}

func appendField(document []byte, name string, value bson.RawValue) []byte {
	if value.Type == 0 {
		return document
	}
	return append(bsoncore.AppendHeader(document, bsoncore.Type(value.Type), name), value.Value...)
}
