package store

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// fill sets fields at random by reflection, so that a field added to the state
// and forgotten in the codec fails the test.
func fill(random *rand.Rand, value reflect.Value) {
	if value.Kind() != reflect.Struct && random.IntN(4) == 0 {
		return
	}
	switch value.Kind() {
	case reflect.Struct:
		if value.Type() == reflect.TypeFor[time.Time]() {
			value.Set(reflect.ValueOf(time.UnixMilli(random.Int64N(1 << 42)).UTC()))
			return
		}
		for i := range value.NumField() {
			fill(random, value.Field(i))
		}
	case reflect.Slice:
		length := 1 + random.IntN(3)
		value.Set(reflect.MakeSlice(value.Type(), length, length))
		for i := range length {
			fill(random, value.Index(i))
		}
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(random, value.Elem())
	case reflect.String:
		value.SetString(string([]rune{rune(random.IntN(300)), 'é', rune('a' + random.IntN(26))}))
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Uint8:
		value.SetUint(random.Uint64N(256))
	default:
		value.SetInt(random.Int64())
	}
}

func randomDocument(seed uint64) (document leaseDocument) {
	fill(rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(&document).Elem())
	if document.Silence.IsZero() {
		document.Silence.Renewals = 0
	}
	return document
}

func TestTheCodecAgreesWithTheTags(t *testing.T) {
	for seed := range uint64(500) {
		want := randomDocument(seed)
		byTags, err := bson.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		for _, encoded := range []bson.Raw{byTags, want.encode()} {
			if got, err := decodeLease(encoded); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: decoded %+v, %v; want %+v", seed, got, err, want)
			}
			var got leaseDocument
			if err := bson.Unmarshal(encoded, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: the driver decoded %+v, %v; want %+v", seed, got, err, want)
			}
		}
	}
}

func TestAFieldOfTheWrongTypeIsNotTakenForZero(t *testing.T) {
	for _, fields := range []bson.M{{"generation": "7"}, {"tenure": 1}, {"queue": bson.A{bson.M{"key": 1}}}} {
		encoded, err := bson.Marshal(fields)
		if err != nil {
			t.Fatal(err)
		}
		if decoded, err := decodeLease(encoded); err == nil {
			t.Errorf("%v was read as %+v", fields, decoded)
		}
	}
}

func FuzzDecodeLease(f *testing.F) {
	for seed := range uint64(4) {
		document := randomDocument(seed)
		f.Add([]byte(document.encode()))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		decoded, err := decodeLease(encoded)
		if err != nil {
			return
		}
		again, err := decodeLease(decoded.encode())
		if err != nil || !reflect.DeepEqual(again.encode(), decoded.encode()) {
			t.Fatalf("%+v came back as %+v, %v", decoded, again, err)
		}
	})
}
