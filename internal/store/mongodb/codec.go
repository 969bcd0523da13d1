package mongodb

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/leasedhq/leased/internal/store"
)

var errMalformed = errors.New("a stored document is malformed")

// A codec writes a record's fields to BSON, or reads them from it, so that one function
// can spell out each record for both. The driver would do that by tags, but its
// reflection took over a quarter of an instance's CPU under lease commands.
//
// A field that is absent reads as zero. One of the wrong type spoils the document.
type codec struct {
	// out is nil while reading.
	out *builder
	// format is set while writing a lease. Reading takes either.
	format store.Format
	// pagedBelow is set with it. Places with a lower rank are written as runs.
	pagedBelow int64
	// unread is the elements that no field has consumed, and the document's closing byte.
	unread  []byte
	spoiled bool
}

// encode adds a record's fields to a document.
func encode[T any](out *builder, record *T, fields func(*codec, *T)) *builder {
	fields(&codec{out: out}, record)
	return out
}

func decode[T any](document bson.Raw, fields func(*codec, *T)) (record T, err error) {
	c := &codec{}
	c.enter(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: document})
	fields(c, &record)
	if c.spoiled {
		return record, errMalformed
	}
	return record, nil
}

// enter starts reading a document's fields or an array's items.
func (c *codec) enter(value bsoncore.Value) {
	const lengthBytes = 4
	c.unread = nil
	if len(value.Data) > lengthBytes && (value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray) {
		c.unread = value.Data[lengthBytes:]
	} else {
		c.spoiled = true
	}
}

// split takes the first element off a document's bytes.
func (c *codec) split(elements []byte) (key []byte, value bsoncore.Value, rest []byte) {
	element, rest, ok := bsoncore.ReadElement(elements)
	if !ok {
		c.spoiled = true
		return nil, bsoncore.Value{}, nil
	}
	key = element.KeyBytes()
	return key, bsoncore.Value{Type: bsoncore.Type(element[0]), Data: element[len(key)+2:]}, rest
}

// find is fastest for fields in the order in which they were written.
func (c *codec) find(name string) (bsoncore.Value, bool) {
	for elements := c.unread; len(elements) > 1; {
		key, value, rest := c.split(elements)
		if string(key) == name {
			if len(elements) == len(c.unread) {
				c.unread = rest
			}
			return value, value.Type != bsoncore.TypeNull
		}
		elements = rest
	}
	return bsoncore.Value{}, false
}

func read[T any](c *codec, name string, convert func(bsoncore.Value) (T, bool)) (converted T, found bool) {
	value, found := c.find(name)
	if !found {
		return converted, false
	}
	converted, ok := convert(value)
	c.spoiled = c.spoiled || !ok
	return converted, ok
}

// text leaves out an empty value.
func text[T ~string](c *codec, name string, field *T) {
	if c.out == nil {
		value, _ := read(c, name, bsoncore.Value.StringValueOK)
		*field = T(value)
	} else if *field != "" {
		c.out.text(name, string(*field))
	}
}

// counter is written even as zero, so that a filter can compare it.
func counter[T ~int | ~int32 | ~int64](c *codec, name string, field *T) {
	if c.out == nil {
		value, _ := read(c, name, bsoncore.Value.AsInt64OK)
		*field = T(value)
	} else {
		c.out.number(name, int64(*field))
	}
}

// number leaves out zero.
func number[T ~int | ~int32 | ~int64](c *codec, name string, field *T) {
	if c.out == nil || *field != 0 {
		counter(c, name, field)
	}
}

// flag leaves out false.
func flag(c *codec, name string, field *bool) {
	if c.out == nil {
		*field, _ = read(c, name, bsoncore.Value.BooleanOK)
	} else {
		c.out.flag(name, *field)
	}
}

// date leaves out the zero time.
func date(c *codec, name string, field *time.Time) {
	if c.out == nil {
		if milliseconds, found := read(c, name, bsoncore.Value.DateTimeOK); found {
			*field = time.UnixMilli(milliseconds).UTC()
		}
	} else if !field.IsZero() {
		c.out.date(name, *field)
	}
}

// binary leaves out an empty value.
func binary(c *codec, name string, field *[]byte) {
	if c.out == nil {
		*field, _ = read(c, name, func(value bsoncore.Value) ([]byte, bool) {
			_, data, ok := value.BinaryOK()
			return bytes.Clone(data), ok
		})
	} else if len(*field) > 0 {
		c.out.binary(name, *field)
	}
}

func nested[T any](c *codec, name string, field *T, fields func(*codec, *T)) {
	if c.out != nil {
		c.out.document(name)
		fields(c, field)
		c.out.end()
	} else if value, found := c.find(name); found {
		within(c, value, func() { fields(c, field) })
	}
}

// optional leaves out nil.
func optional[T any](c *codec, name string, field **T, fields func(*codec, *T)) {
	if c.out != nil {
		if *field != nil {
			nested(c, name, *field, fields)
		}
	} else if value, found := c.find(name); found {
		*field = new(T)
		within(c, value, func() { fields(c, *field) })
	}
}

// list leaves out an empty one.
func list[T any](c *codec, name string, field *[]T, fields func(*codec, *T)) {
	if c.out == nil {
		c.each(name, func(_ []byte, value bsoncore.Value) {
			*field = append(*field, *new(T))
			within(c, value, func() { fields(c, &(*field)[len(*field)-1]) })
		})
	} else if len(*field) > 0 {
		c.out.array(name)
		for i := range *field {
			nested(c, strconv.Itoa(i), &(*field)[i], fields)
		}
		c.out.end()
	}
}

func texts(c *codec, name string, field *map[string]string) {
	if c.out == nil {
		*field = map[string]string{}
		c.each(name, func(key []byte, value bsoncore.Value) {
			entry, ok := value.StringValueOK()
			c.spoiled = c.spoiled || !ok
			(*field)[string(key)] = entry
		})
		return
	}
	c.out.document(name)
	for _, key := range slices.Sorted(maps.Keys(*field)) {
		c.out.text(key, (*field)[key])
	}
	c.out.end()
}

// each visits the elements of an array or a document.
func (c *codec) each(name string, visit func(key []byte, value bsoncore.Value)) {
	container, found := c.find(name)
	if !found {
		return
	}
	within(c, container, func() {
		for len(c.unread) > 1 {
			key, value, rest := c.split(c.unread)
			c.unread = rest
			visit(key, value)
		}
	})
}

func within(c *codec, value bsoncore.Value, readFields func()) {
	outer := c.unread
	c.enter(value)
	readFields()
	c.unread = outer
}
