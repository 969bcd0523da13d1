package wire

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
)

// TokenKind tells the opaque tokens apart, so that none passes for another. Its
// letter opens the token, which therefore never looks like a command-line flag.
type TokenKind byte

// The kinds of token.
const (
	WatchCursor TokenKind = 'w'
	ListPage    TokenKind = 'l'
	HistoryPage TokenKind = 'h'
)

// maxTokenBytes is above the encoding of the longest name.
const maxTokenBytes = 2 * MaxLabelBytes

// Seal makes a token. Its checksum catches damage, not forgery: a token grants nothing.
func Seal(kind TokenKind, content []byte) string {
	sealed := binary.BigEndian.AppendUint32(content, crc32.Update(uint32(kind), crc32.IEEETable, content))
	return string(kind) + base64.RawURLEncoding.EncodeToString(sealed)
}

// Unseal returns a token's content, or INVALID_CURSOR.
func Unseal(kind TokenKind, token string) ([]byte, error) {
	if token == "" || len(token) > maxTokenBytes {
		return nil, kind.Invalid()
	}
	sealed, err := base64.RawURLEncoding.DecodeString(token[1:])
	end := len(sealed) - crc32.Size
	if err != nil || end < 0 || Seal(kind, sealed[:end:end]) != token {
		return nil, kind.Invalid()
	}
	return sealed[:end], nil
}

// Invalid is the error for a token that the service did not issue.
func (k TokenKind) Invalid() *Error {
	field := "page_token"
	if k == WatchCursor {
		field = "cursor"
	}
	return BrokenRule(CursorInvalid, field, "must be one that this call returned, unchanged")
}
