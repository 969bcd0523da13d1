package operation

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/wire"
)

// maxFileBytes leaves a request of the largest size room for indentation.
const maxFileBytes = 8 * wire.MaxWriteBytes

// ReadFile reads and vets an operations file: JSON objects, one after another or
// in an array, whose keys are leasectl write's flags.
//
//	{"collection": "bank.payments", "insert": {"_id": 7}}
//	{"collection": "bank.payments", "filter": {"_id": 7}, "update": {"$set": {"paid": true}}, "expect_matched": 1}
//	{"collection": "bank.payments", "filter": {"_id": 7}, "replace": {"paid": false}, "upsert": true}
//	{"collection": "bank.payments", "filter": {"paid": true}, "delete": true, "many": true}
//
// An update may be an array of stages. Documents keep their text but for the
// whitespace between tokens, so a file that was saved again in another layout is
// still the same request. An error in the file is a *wire.Error that names the
// line of the bad syntax, or else the line where the operation begins.
func ReadFile(reader io.Reader) ([]*leasedv1.Operation, error) {
	// BOMOverride also converts UTF-16, which Windows shells write.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(reader, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read operations: %w", err)
	}
	if len(text) > maxFileBytes {
		return nil, wire.InvalidField("operations", "must fit in a request of %d bytes, but the file has over %d", wire.MaxWriteBytes, maxFileBytes)
	}
	file := file{text: text}
	if err := file.read(); err != nil {
		return nil, err
	}
	if len(file.operations) == 0 {
		return nil, wire.InvalidField("operations", "must number from 1 to %d, but the file has none", wire.MaxOperations)
	}
	return file.operations, nil
}

type file struct {
	text       []byte
	parser     parser
	operations []*leasedv1.Operation
}

func (f *file) read() error {
	decoder := json.NewDecoder(bytes.NewReader(f.text))
	for {
		start := len(f.text) - len(bytes.TrimLeft(f.text[decoder.InputOffset():], whitespace))
		if start == len(f.text) {
			return nil
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return f.badSyntax(start)
		}
		add := f.add
		if value[0] == '[' {
			add = f.addArray
		}
		if err := add(value, start); err != nil {
			return err
		}
	}
}

func (f *file) addArray(array []byte, start int) error {
	for member := range members(array) {
		if err := f.add(member.value, start+member.offset); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) add(entry []byte, start int) error {
	if len(f.operations) == wire.MaxOperations {
		return f.errorAt(start, invalid("must number at most %d", wire.MaxOperations).in("operations"))
	}
	sent, flaw := readEntry(entry)
	if flaw == nil {
		flaw = inEntry(f.parser.parse(sent, new(Operation)))
	}
	if flaw != nil {
		return f.errorAt(start, flaw)
	}
	f.operations = append(f.operations, sent)
	return nil
}

// badSyntax explains the value at start. It parses it again because the offsets
// in a json.Decoder's errors are not offsets into its input.
func (f *file) badSyntax(start int) error {
	rest := bytes.TrimRight(f.text[start:], whitespace)
	problem := syntaxError(rest)
	return f.errorAt(start+int(problem.Offset)-1, invalid("must be valid JSON: %v; %s", problem, SyntaxAdvice).in("operations"))
}

func (f *file) errorAt(offset int, flaw *flaw) error {
	before := f.text[:offset]
	line := 1 + max(bytes.Count(before, []byte("\n")), bytes.Count(before, []byte("\r")))
	err := flaw.asError().With("line", line)
	err.Message = fmt.Sprintf("line %d: %s", line, err.Message)
	return err
}
