package mongodb

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/store"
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
	return document
}

func decodeLease(document bson.Raw) (leaseDocument, error) { return decode(document, leaseFields) }

// reversed has the fields of a document, at every level, in the opposite order.
func reversed(value any) any {
	switch value := value.(type) {
	case bson.D:
		for i := range value {
			value[i].Value = reversed(value[i].Value)
		}
		slices.Reverse(value)
	case bson.A:
		for i := range value {
			value[i] = reversed(value[i])
		}
	}
	return value
}

func TestEveryFieldOfALeaseComesBackInAnyOrder(t *testing.T) {
	for seed := range uint64(500) {
		want := randomDocument(seed)
		var byDriver bson.D
		if err := bson.Unmarshal(want.encode(0), &byDriver); err != nil {
			t.Fatal(err)
		}
		reordered, err := bson.Marshal(reversed(append(byDriver, bson.E{Key: "unknown", Value: 1})))
		if err != nil {
			t.Fatal(err)
		}
		for _, encoded := range []bson.Raw{want.encode(0), reordered} {
			if got, err := decodeLease(encoded); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: decoded %+v, %v; want %+v", seed, got, err, want)
			}
		}
	}
}

func TestBothKindsOfRefusalComeBackFromAReceipt(t *testing.T) {
	for field, refusal := range map[string]*lease.Refusal{
		"refusal":   {Cause: lease.CauseHeld, Holder: "a", Generation: 3, TimeLeft: time.Second, Waiters: 2},
		"rejection": lease.Refuse(lease.CauseDuplicateKey, "no").With("operation", 1),
	} {
		want := store.Receipt{Receipt: lease.Receipt{Digest: []byte{1}, Refusal: refusal}}
		encoded := encode(newBuilder(0), &want, receiptFields).done()
		got, err := decode(encoded, receiptFields)
		if err != nil || !reflect.DeepEqual(got, want) || encoded.Lookup(field).IsZero() {
			t.Errorf("%s was stored as %v and read as %+v, %v", field, encoded, got.Refusal, err)
		}
	}
}

func TestAFieldOfTheWrongTypeIsNotTakenForZero(t *testing.T) {
	for _, fields := range []bson.M{{"generation": "7"}, {"tenure": 1}, {"queue": bson.A{bson.M{"key": 1}}}, {"queue": bson.A{bson.M{"run": -1}}}} {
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
		f.Add([]byte(document.encode(0)))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		decoded, err := decodeLease(encoded)
		if err != nil {
			return
		}
		again, err := decodeLease(decoded.encode(0))
		if err != nil || !reflect.DeepEqual(again.encode(0), decoded.encode(0)) {
			t.Fatalf("%+v came back as %+v, %v", decoded, again, err)
		}
	})
}
