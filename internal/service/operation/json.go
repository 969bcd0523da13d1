package operation

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/wire"
)

const (
	// wrapperDepth is how many levels of Extended JSON can make one BSON value:
	// {"$dbPointer": {"$id": {"$oid": ...}}}. The exact depth is vetted on the BSON.
	wrapperDepth = 3
	whitespace   = " \t\r\n"
	escapeBytes  = len(`\u0000`)
)

// SyntaxAdvice goes with every syntax error, whose usual cause is a document pasted from mongosh.
const SyntaxAdvice = `documents are Extended JSON, such as {"_id": {"$oid": "..."}}, which EJSON.stringify(document) prints in mongosh`

// fromJSON converts Extended JSON, after refusing the text that the driver's
// parser would crash on, ignore or silently change.
func fromJSON(text []byte) (bson.Raw, *flaw) {
	if flaw := screen(text); flaw != nil {
		return nil, flaw
	}
	if problem := syntaxError(text); problem != nil {
		return nil, invalid("must be valid JSON: %v at byte %d; %s", problem, problem.Offset, SyntaxAdvice)
	}
	if bytes.TrimLeft(text, whitespace)[0] != '{' {
		return nil, invalid("must be a JSON object")
	}
	var document bson.Raw
	if err := bson.UnmarshalExtJSON(text, false, &document); err != nil {
		return nil, invalid("must be valid Extended JSON: %s", quote(err.Error()))
	}
	return document, nil
}

// syntaxError is nil if text is exactly one JSON value.
func syntaxError(text []byte) *json.SyntaxError {
	if json.Valid(text) {
		return nil
	}
	problem, _ := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	return problem
}

// screen finds deep nesting, which overflows the driver's stack, and integers
// and escapes that the driver would round or replace. Syntax is not its concern.
func screen(text []byte) *flaw {
	if !utf8.Valid(text) {
		return invalid("must be UTF-8")
	}
	for depth := 0; len(text) > 0; {
		var flaw *flaw
		size := 1
		switch first := text[0]; {
		case first == '{' || first == '[':
			if depth++; depth > wire.MaxDepth+wrapperDepth {
				return tooDeep()
			}
		case first == '}' || first == ']':
			depth--
		case first == '"':
			size, flaw = screenString(text)
		case first == '-' || '0' <= first && first <= '9':
			size, flaw = screenNumber(text)
		}
		if flaw != nil {
			return flaw
		}
		text = text[size:]
	}
	return nil
}

// screenString measures the string that text begins with.
func screenString(text []byte) (int, *flaw) {
	for index := 1; index < len(text); index++ {
		switch text[index] {
		case '"':
			return index + 1, nil
		case '\\':
			high := escapedUnit(text[index:])
			if !utf16.IsSurrogate(high) {
				index++
				continue
			}
			if utf16.DecodeRune(high, escapedUnit(text[index+escapeBytes:])) == utf8.RuneError {
				return 0, invalid("must be Unicode, but has the lone surrogate %s", text[index:index+escapeBytes])
			}
			index += 2*escapeBytes - 1
		}
	}
	return len(text), nil
}

// escapedUnit reads the \uXXXX that text begins with, or returns 0.
func escapedUnit(text []byte) rune {
	if len(text) < escapeBytes || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16)
	return rune(unit)
}

// screenNumber measures the number that text begins with.
func screenNumber(text []byte) (int, *flaw) {
	number := text[:len(text)-len(bytes.TrimLeft(text, "0123456789+-.eE"))]
	if !bytes.ContainsAny(number, ".eE") {
		if _, err := strconv.ParseInt(string(number), 10, 64); errors.Is(err, strconv.ErrRange) {
			return 0, invalid(`must have no integer past int64, but has %s; write it as {"$numberDecimal": "..."}`, shorten(string(number)))
		}
	}
	return len(number), nil
}
