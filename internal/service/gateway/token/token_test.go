package token

import (
	"bytes"
	"errors"
	"net/url"
	"reflect"
	"testing"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/store"
)

var (
	key    = bytes.Repeat([]byte{1}, 32)
	claims = Claims{
		Tenures: []store.TenureID{{Name: "billing/é @:", Generation: 1 << 40}, {Name: "ledger", Generation: 1}},
		Caller:  access.Reference{Principal: "worker", Hash: key},
	}
)

func TestOnlyAnUnchangedTokenOpensAndOnlyWithItsKey(t *testing.T) {
	token, err := Seal(key, claims)
	if err != nil || url.QueryEscape(token) != token {
		t.Fatalf("got %q, %v; want a token that needs no escaping", token, err)
	}
	if opened, err := Open(key, token); err != nil || !reflect.DeepEqual(opened, claims) {
		t.Errorf("got %+v, %v; want %+v", opened, err, claims)
	}
	if _, err := Open(bytes.Repeat([]byte{2}, 32), token); !errors.Is(err, ErrInvalid) {
		t.Errorf("another key gave %v", err)
	}
	for i := range token {
		changed := []byte(token)
		changed[i] ^= 1
		for _, text := range []string{string(changed), token[:i]} {
			if _, err := Open(key, text); !errors.Is(err, ErrInvalid) {
				t.Errorf("%q gave %v", text, err)
			}
		}
	}
}
