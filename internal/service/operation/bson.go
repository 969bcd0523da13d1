package operation

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	lengthBytes        = 4
	emptyDocumentBytes = lengthBytes + 1
	objectIDBytes      = len(bson.ObjectID{})
	// BinaryColumn is the subtype in which MongoDB compresses time series.
	BinaryColumn = 7
)

// vet checks every byte of a document in one pass. The driver cannot do this:
// its Validate stays at the top level, and its decoder recurses without limit.
func vet(document []byte) *flaw {
	if lengthAt(document) != len(document) {
		return malformed("its length prefix does not match its %d bytes", len(document))
	}
	return vetLevel(document, false, 1)
}

// vetLevel checks a document or array whose length prefix is known to be right.
func vetLevel(document []byte, array bool, depth int) *flaw {
	if depth > wire.MaxDepth {
		return tooDeep()
	}
	if len(document) < emptyDocumentBytes || document[len(document)-1] != 0 {
		return malformed("a document does not end in a zero byte")
	}
	keys := make([][]byte, 0, 16) // Stays on the stack for most documents.
	for index, rest := 0, elementsOf(document); len(rest) > 0; index++ {
		key, value, size := firstElement(rest)
		if size < 0 {
			return malformed("an element of type 0x%02x is cut short or unknown", rest[0]).under(key)
		}
		if array {
			var digits [20]byte
			if !bytes.Equal(key, strconv.AppendInt(digits[:0], int64(index), 10)) {
				return malformed("element %d of an array has the key %s", index, quote(key))
			}
		} else {
			if flaw := vetKey(key); flaw != nil {
				return flaw
			}
			keys = append(keys, key)
		}
		if flaw := vetValue(value, depth); flaw != nil {
			return flaw.under(key)
		}
		if string(key) == "$convert" && MayMakeColumn(value) {
			return invalid("must give $convert a constant target, other than binary subtype 7").under(key)
		}
		rest = rest[size:]
	}
	slices.SortFunc(keys, bytes.Compare)
	for index := 1; index < len(keys); index++ {
		if bytes.Equal(keys[index-1], keys[index]) {
			return invalid("must not repeat the key %s", quote(keys[index]))
		}
	}
	return nil
}

func vetKey(key []byte) *flaw {
	if !utf8.Valid(key) {
		return invalid("must be UTF-8, but has the key %s", quote(key))
	}
	if RunsJavaScript(key) {
		return javaScript(quote(key))
	}
	return nil
}

// RunsJavaScript reports whether a key is an operator that makes MongoDB run JavaScript.
func RunsJavaScript(key []byte) bool {
	// The $_internalJs operators are what MongoDB turns mapReduce into.
	name := string(key)
	return name == "$where" || name == "$function" || name == "$accumulator" || bytes.HasPrefix(key, []byte("$_internalJs"))
}

// vetValue checks the inside of a value that firstElement has measured.
func vetValue(value bson.RawValue, depth int) *flaw {
	data := value.Value
	switch value.Type {
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return vetLevel(data, value.Type == bson.TypeArray, depth+1)
	case bson.TypeJavaScript, bson.TypeCodeWithScope:
		return javaScript("a value of a code type")
	case bson.TypeString, bson.TypeSymbol:
		return vetText(data[lengthBytes:])
	case bson.TypeDBPointer:
		return vetText(data[lengthBytes : len(data)-objectIDBytes])
	case bson.TypeRegex:
		return vetText(data)
	case bson.TypeBinary:
		return vetBinary(data[lengthBytes], data[lengthBytes+1:])
	case bson.TypeBoolean:
		if data[0] > 1 {
			return malformed("a boolean is %d", data[0])
		}
		return nil
	default:
		return nil
	}
}

func vetText(text []byte) *flaw {
	if len(text) == 0 || text[len(text)-1] != 0 {
		return malformed("a string does not end in a zero byte")
	}
	if !utf8.Valid(text) {
		return invalid("must be UTF-8, but has a string that is not")
	}
	return nil
}

func vetBinary(subtype byte, data []byte) *flaw {
	if subtype == bson.TypeBinaryBinaryOld && (len(data) < lengthBytes || lengthAt(data) != len(data)-lengthBytes) {
		return malformed("the two lengths of a binary value of subtype 2 disagree")
	}
	// MongoDB unpacks these while it reads the command, and a bad one fails the
	// whole command with no operation to blame.
	if subtype == BinaryColumn {
		return invalid("must not hold binary subtype 7, which is internal to MongoDB")
	}
	return nil
}

// MayMakeColumn looks at the vetted arguments of a $convert. MongoDB 8.0 labels
// any bytes as a column if asked to, and then crashes on its own oplog entry.
func MayMakeColumn(arguments bson.RawValue) bool {
	if arguments.Type != bson.TypeEmbeddedDocument {
		return false
	}
	// MongoDB takes the last of a repeated option.
	for key, value := range fields(arguments.Value) {
		if string(key) == "to" && mayNameColumn(value) {
			return true
		}
	}
	return false
}

func mayNameColumn(target bson.RawValue) bool {
	if text, ok := target.StringValueOK(); ok {
		return strings.HasPrefix(text, "$")
	}
	if target.Type != bson.TypeEmbeddedDocument {
		return false
	}
	for key, value := range fields(target.Value) {
		subtype, _ := value.AsInt64OK()
		plain := (value.Type == bson.TypeInt32 || value.Type == bson.TypeInt64) && subtype >= 0 && subtype <= math.MaxUint8
		if bytes.HasPrefix(key, []byte("$")) || string(key) == "subtype" && (!plain || subtype == BinaryColumn) {
			return true
		}
	}
	return false
}

// firstElement splits off the element that elements begins with. Its size is
// negative if the element has an unknown type or does not fit.
func firstElement(elements []byte) (key []byte, value bson.RawValue, size int) {
	keyBytes := bytes.IndexByte(elements[1:], 0)
	if keyBytes < 0 {
		return nil, value, -1
	}
	key, data := elements[1:1+keyBytes], elements[2+keyBytes:]
	value.Type = bson.Type(elements[0])
	valueBytes := valueSize(value.Type, data)
	if valueBytes < 0 || valueBytes > len(data) {
		return key, value, -1
	}
	value.Value = data[:valueBytes:valueBytes]
	return key, value, 2 + keyBytes + valueBytes
}

// valueSize is the size that the value at the start of data claims, or negative.
func valueSize(kind bson.Type, data []byte) int {
	switch kind {
	case bson.TypeNull, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey:
		return 0
	case bson.TypeBoolean:
		return 1
	case bson.TypeInt32:
		return 4
	case bson.TypeInt64, bson.TypeDouble, bson.TypeDateTime, bson.TypeTimestamp:
		return 8
	case bson.TypeObjectID:
		return objectIDBytes
	case bson.TypeDecimal128:
		return 16
	case bson.TypeEmbeddedDocument, bson.TypeArray, bson.TypeCodeWithScope:
		return lengthAt(data)
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return prefixedSize(data, 0)
	case bson.TypeBinary:
		return prefixedSize(data, 1)
	case bson.TypeDBPointer:
		return prefixedSize(data, objectIDBytes)
	case bson.TypeRegex:
		pattern, rest, _ := bytes.Cut(data, []byte{0})
		if options := bytes.IndexByte(rest, 0); options >= 0 {
			return len(pattern) + options + 2
		}
		return -1
	default:
		return -1
	}
}

// prefixedSize measures a value whose length prefix counts neither itself nor
// some extra bytes.
func prefixedSize(data []byte, extra int) int {
	if length := lengthAt(data); length >= 0 {
		return lengthBytes + length + extra
	}
	return -1
}

// lengthAt reads a length prefix. One that is missing or exceeds data is -1.
func lengthAt(data []byte) int {
	if len(data) >= lengthBytes {
		if length := binary.LittleEndian.Uint32(data); int64(length) <= int64(len(data)) {
			return int(length)
		}
	}
	return -1
}

func elementsOf(document []byte) []byte { return document[lengthBytes : len(document)-1] }

func malformed(problem string, arguments ...any) *flaw {
	return invalid("must be valid BSON, but "+problem, arguments...)
}

func tooDeep() *flaw { return invalid("must be nested at most %d levels deep", wire.MaxDepth) }
