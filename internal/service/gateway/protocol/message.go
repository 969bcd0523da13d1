// Package protocol reads and writes the messages of MongoDB's wire protocol.
//
// Every document of a message that [Parse] accepts is sound BSON of bounded depth,
// so the rest of the gateway may walk it without checks. Parse says nothing about
// what a command means.
package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"
)

// MongoDB's own limits, which drivers learn from the handshake.
const (
	MaxMessageBytes  = 48_000_000
	MaxDocumentBytes = 16 << 20
	MaxBatch         = 100_000
)

const (
	// HeaderBytes is the size of the header that every message begins with.
	HeaderBytes = 16
	// maxSequences is what bulkWrite needs, and all that MongoDB takes.
	maxSequences = 2
	// requiredFlags are the bits that a receiver must understand.
	requiredFlags = 0xffff
)

var errTruncated = errors.New("the message is cut short")

// Request is one message from a driver.
type Request struct {
	ID int32
	// Legacy marks an OP_QUERY, with which some drivers open a connection.
	Legacy bool
	// Silent says that the driver reads no reply.
	Silent  bool
	Command Command
}

// Length is the size that a message's header claims for the whole message.
func Length(header []byte) int {
	length, _, _, _, _, _ := wiremessage.ReadHeader(header)
	return int(length)
}

// Parse reads a whole message, and keeps referring to its bytes. An [*Error] comes
// with a Request to answer it to. After any other error the connection is of no use.
func Parse(message []byte) (Request, error) {
	length, id, _, opcode, rest, ok := wiremessage.ReadHeader(message)
	if !ok || int(length) != len(message) {
		return Request{}, errTruncated
	}
	request := Request{ID: id}
	var err error
	switch opcode {
	case wiremessage.OpMsg:
		request.Silent = wiremessage.IsMsgMoreToCome(message)
		request.Command, err = parseSections(message)
	case wiremessage.OpQuery: //nolint:staticcheck // Drivers still open a connection with it.
		request.Legacy = true
		request.Command.Body, err = parseQuery(rest)
	default:
		err = fmt.Errorf("opcode %d is not supported", opcode)
	}
	if err != nil {
		return request, err
	}
	return request, request.Command.complete()
}

func parseSections(message []byte) (Command, error) {
	sections, err := sectionsOf(message)
	if err != nil {
		return Command{}, err
	}
	var command Command
	for len(sections) > 0 {
		var kind wiremessage.SectionType
		var ok bool
		kind, sections, _ = wiremessage.ReadMsgSectionType(sections)
		switch {
		case kind == wiremessage.SingleDocument && command.Body == nil:
			command.Body, sections, ok = readDocument(sections)
		case kind == wiremessage.DocumentSequence && len(command.Sequences) < maxSequences:
			var sequence Sequence
			sequence, sections, ok = readSequence(sections)
			command.Sequences = append(command.Sequences, sequence)
		}
		if !ok {
			return Command{}, fmt.Errorf("a section of kind %d is broken or one too many", kind)
		}
	}
	if command.Body == nil {
		return Command{}, errors.New("the message has no command")
	}
	return command, nil
}

// sectionsOf returns what lies between an OP_MSG's flags and its checksum.
func sectionsOf(message []byte) ([]byte, error) {
	flags, sections, ok := wiremessage.ReadMsgFlags(message[HeaderBytes:])
	switch {
	case !ok:
		return nil, errTruncated
	case flags&requiredFlags&^(wiremessage.ChecksumPresent|wiremessage.MoreToCome) != 0:
		return nil, fmt.Errorf("the flags %#x are not supported", uint32(flags))
	case flags&wiremessage.ChecksumPresent == 0:
		return sections, nil
	case len(sections) < crc32.Size:
		return nil, errTruncated
	}
	end := len(message) - crc32.Size
	if crc32.Checksum(message[:end], crc32.MakeTable(crc32.Castagnoli)) != binary.LittleEndian.Uint32(message[end:]) {
		return nil, errors.New("the checksum is wrong")
	}
	return sections[:len(sections)-crc32.Size], nil
}

// readSequence stops at MaxBatch, so that tiny documents cannot take many times their size to list.
func readSequence(sections []byte) (sequence Sequence, rest []byte, ok bool) {
	name, data, rest, ok := wiremessage.ReadMsgSectionRawDocumentSequence(sections)
	sequence.Name = name
	for ok && len(data) > 0 && len(sequence.Documents) < MaxBatch {
		var document bson.Raw
		document, data, ok = readDocument(data)
		sequence.Documents = append(sequence.Documents, document)
	}
	return sequence, rest, ok && len(data) == 0
}

func readDocument(data []byte) (document bson.Raw, rest []byte, ok bool) {
	read, rest, ok := bsoncore.ReadDocument(data)
	return bson.Raw(read), rest, ok && len(read) >= emptyDocumentBytes
}

func parseQuery(rest []byte) (bson.Raw, error) {
	_, rest, hasFlags := wiremessage.ReadQueryFlags(rest)             //nolint:staticcheck // See Parse.
	_, rest, hasName := wiremessage.ReadQueryFullCollectionName(rest) //nolint:staticcheck // See Parse.
	_, rest, hasSkip := wiremessage.ReadQueryNumberToSkip(rest)       //nolint:staticcheck // See Parse.
	_, rest, hasLimit := wiremessage.ReadQueryNumberToReturn(rest)    //nolint:staticcheck // See Parse.
	query, _, hasQuery := readDocument(rest)
	if !hasFlags || !hasName || !hasSkip || !hasLimit || !hasQuery {
		return nil, errTruncated
	}
	if err := checkDocument(query, 1); err != nil {
		return nil, err
	}
	if wrapped, ok := query.Lookup("$query").DocumentOK(); ok {
		return wrapped, nil
	}
	return query, nil
}

// Reply frames the answer to a request.
func (r Request) Reply(document bson.Raw) []byte {
	var start int32
	head := make([]byte, 0, 40+len(document))
	if r.Legacy {
		start, head = wiremessage.AppendHeaderStart(head, wiremessage.NextRequestID(), r.ID, wiremessage.OpReply)
		head = wiremessage.AppendReplyFlags(head, 0)
		head = wiremessage.AppendReplyCursorID(head, 0)
		head = wiremessage.AppendReplyStartingFrom(head, 0)
		head = wiremessage.AppendReplyNumberReturned(head, 1)
	} else {
		start, head = appendMessageStart(head, r.ID)
	}
	return append(bsoncore.UpdateLength(head, start, int32(len(head)+len(document))), document...)
}

// Message frames a command for MongoDB. Its Body must hold $db.
func (c Command) Message() []byte {
	start, message := appendMessageStart(make([]byte, 0, 64+c.Size()), 0)
	message = append(message, c.Body...)
	for _, sequence := range c.Sequences {
		var section int32
		section, message = bsoncore.ReserveLength(wiremessage.AppendMsgSectionType(message, wiremessage.DocumentSequence))
		message = bsoncore.AppendKey(message, sequence.Name)
		for _, document := range sequence.Documents {
			message = append(message, document...)
		}
		message = bsoncore.UpdateLength(message, section, int32(len(message))-section)
	}
	return bsoncore.UpdateLength(message, start, int32(len(message)))
}

func appendMessageStart(message []byte, responseTo int32) (int32, []byte) {
	start, message := wiremessage.AppendHeaderStart(message, wiremessage.NextRequestID(), responseTo, wiremessage.OpMsg)
	message = wiremessage.AppendMsgFlags(message, 0)
	return start, wiremessage.AppendMsgSectionType(message, wiremessage.SingleDocument)
}

// ParseReply returns the document of a message from MongoDB, whose BSON it trusts.
func ParseReply(message []byte) (bson.Raw, error) {
	if _, _, _, opcode, _, ok := wiremessage.ReadHeader(message); !ok || opcode != wiremessage.OpMsg {
		return nil, errors.New("the reply is not an OP_MSG")
	}
	reply, err := parseSections(message)
	return reply.Body, err
}
