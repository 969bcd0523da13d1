package protocol

import (
	"go.mongodb.org/mongo-driver/v2/bson"
)

// commandSlack is what MongoDB allows a command beyond the largest document.
const commandSlack = 16 << 10

// Command is a command as a driver sent it.
type Command struct {
	// Name is the first key of Body, and Database its $db.
	Name, Database string
	Body           bson.Raw
	// Sequences are arrays of Body that travel beside it.
	Sequences []Sequence
}

// Sequence is one array of documents, such as an insert's "documents".
type Sequence struct {
	Name      string
	Documents []bson.Raw
}

// NewCommand makes a command of the gateway's own.
func NewCommand(database string, body bson.Raw) Command {
	return Command{Name: body.Index(0).Key(), Database: database, Body: Rewrite(body, Set("$db", database))}
}

// complete checks a parsed command's documents, and fills in its names.
func (c *Command) complete() error {
	if err := checkTopDocument(c.Body); err != nil {
		return err
	}
	for _, sequence := range c.Sequences {
		for _, document := range sequence.Documents {
			if err := checkTopDocument(document); err != nil {
				return err
			}
		}
	}
	first, err := c.Body.IndexErr(0)
	if err != nil {
		return Errorf(FailedToParse, "the command is empty")
	}
	c.Name = first.Key()
	c.Database, _ = c.Body.Lookup("$db").StringValueOK()
	return nil
}

func checkTopDocument(document bson.Raw) error {
	if len(document) > MaxDocumentBytes+commandSlack {
		return Errorf(TooLarge, "a document of %d bytes is larger than MongoDB's limit of %d", len(document), MaxDocumentBytes)
	}
	return checkDocument(document, 1)
}

// Documents returns the documents of an array, whether it came as a sequence or in
// the body. It reports false if there is none, or if it holds anything else.
func (c Command) Documents(name string) ([]bson.Raw, bool) {
	for _, sequence := range c.Sequences {
		if sequence.Name == name {
			return sequence.Documents, true
		}
	}
	return Documents(c.Body.Lookup(name))
}

// Size counts the bytes of the command's documents.
func (c Command) Size() int {
	size := len(c.Body)
	for _, sequence := range c.Sequences {
		for _, document := range sequence.Documents {
			size += len(document)
		}
	}
	return size
}

// With returns the command with its body rewritten.
func (c Command) With(changes ...Change) Command {
	c.Body = Rewrite(c.Body, changes...)
	return c
}
