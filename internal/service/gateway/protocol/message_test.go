package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func sample() Command {
	command := NewCommand("bank", Document(Set("insert", "rows"), Set("comment", bson.D{
		{Key: "code", Value: bson.CodeWithScope{Code: "f", Scope: bson.M{"a": true}}},
		{Key: "list", Value: bson.A{1.5, nil, bson.Regex{Pattern: "a"}, []byte{1}, bson.NewObjectID(), bson.DBPointer{DB: "a"}}},
	})))
	command.Sequences = []Sequence{{Name: "documents", Documents: []bson.Raw{Document(Set("a", 1)), Document()}}}
	return command
}

func relength(message []byte) []byte {
	binary.LittleEndian.PutUint32(message, uint32(len(message)))
	return message
}

func withChecksum(message []byte) []byte {
	message[HeaderBytes] |= 1
	message = relength(append(message, 0, 0, 0, 0))
	end := len(message) - crc32.Size
	binary.LittleEndian.PutUint32(message[end:], crc32.Checksum(message[:end], crc32.MakeTable(crc32.Castagnoli)))
	return message
}

func TestACommandSurvivesItsFraming(t *testing.T) {
	command := sample()
	for _, message := range [][]byte{command.Message(), withChecksum(command.Message())} {
		request, err := Parse(message)
		if err != nil || !reflect.DeepEqual(request.Command, command) {
			t.Errorf("got %+v, %v; want %+v", request.Command, err, command)
		}
	}
}

func TestABrokenFrameIsNotAnswered(t *testing.T) {
	changed := func(message []byte, at int, value byte) []byte {
		message[at] = value
		return message
	}
	crowded := sample()
	crowded.Sequences[0].Documents = slices.Repeat([]bson.Raw{Document()}, MaxBatch+1)
	summed := withChecksum(sample().Message())
	for name, message := range map[string][]byte{
		"a wrong checksum":   changed(summed, len(summed)-1, ^summed[len(summed)-1]),
		"an unknown flag":    changed(sample().Message(), HeaderBytes, 4),
		"another opcode":     changed(sample().Message(), 12, 0xdc),
		"an unknown section": changed(sample().Message(), HeaderBytes+4, 2),
		"two bodies":         relength(slices.Concat(sample().Message(), []byte{0}, Document())),
		"no body":            relength(sample().Message()[:HeaderBytes+4]),
		"too many documents": crowded.Message(),
	} {
		_, err := Parse(message)
		if _, answered := errors.AsType[*Error](err); err == nil || answered {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestDepthAndSizeAreBounded(t *testing.T) {
	nested := func(depth int) bson.Raw {
		document := Document()
		for range depth - 1 {
			document = Document(Set("a", document))
		}
		return document
	}
	scoped := Document(Set("a", bson.CodeWithScope{Scope: nested(MaxDepth)}))
	large := Document(Set("a", make([]byte, MaxDocumentBytes+commandSlack)))
	for _, test := range []struct {
		document bson.Raw
		want     Code
	}{{nested(MaxDepth), Code{}}, {nested(MaxDepth + 1), Overflow}, {scoped, Overflow}, {large, TooLarge}} {
		inSequence := sample()
		inSequence.Sequences[0].Documents[1] = test.document
		for _, command := range []Command{{Body: test.document}, inSequence} {
			_, err := Parse(command.Message())
			if failure, _ := errors.AsType[*Error](err); (err == nil) != (test.want == Code{}) || err != nil && failure.Code != test.want {
				t.Errorf("got %v, want %v", err, test.want)
			}
		}
	}
}

func TestRewriteKeepsPlacesAndDropsRepeats(t *testing.T) {
	document := Document(Set("a", 1), Set("b", 2), Set("c", 3), Set("a", 4), Set("b", 5))
	got, want := Rewrite(document, Set("d", 6), Drop("b"), Set("a", 7)), Document(Set("a", 7), Set("c", 3), Set("d", 6))
	if !bytes.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

// FuzzParse checks that whatever Parse accepts can be walked, copied and framed again unchanged.
func FuzzParse(f *testing.F) {
	f.Add(sample().Message())
	f.Add(withChecksum(sample().Message()))
	query := slices.Concat(make([]byte, 12), []byte{0xd4, 7, 0, 0}, make([]byte, 4), []byte("admin.$cmd\x00"), make([]byte, 8))
	f.Add(append(query, Document(Set("$query", Document(Set("isMaster", 1))))...))
	f.Fuzz(checkParse)
}

func checkParse(t *testing.T, message []byte) {
	if len(message) < HeaderBytes {
		return
	}
	request, err := Parse(relength(bytes.Clone(message)))
	if err != nil {
		return
	}
	body := request.Command.Body
	if err := body.Validate(); err != nil || !bytes.Equal(Rewrite(body), body) {
		t.Fatalf("accepted %x, which cannot be copied: %v", []byte(body), err)
	}
	again, err := Parse(request.Command.Message())
	if err != nil || !reflect.DeepEqual(again.Command, request.Command) {
		t.Fatalf("%x changed when it was framed again: %v", message, err)
	}
}

// Lengths at the edges are what a fuzzer is slowest to find.
func TestNoLengthMisleadsTheParser(t *testing.T) {
	sound := sample().Message()
	for at := range len(sound) - lengthBytes {
		checkParse(t, sound[:at])
		for offset := int32(-20); offset <= 20; offset++ {
			for _, length := range []int32{offset, math.MaxInt32 + offset} {
				message := bytes.Clone(sound)
				binary.LittleEndian.PutUint32(message[at:], uint32(length))
				checkParse(t, message)
			}
		}
	}
}
