// Package token makes and checks the password in a tenure's URI.
//
// A token is its claims, encrypted and authenticated with a key that all instances
// share. It proves who fetched it and for which tenures. It does not say that
// they last, or that the caller still has the permission: both are checked on use.
package token

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/store"
)

// prefix lets secret scanners recognise a token, and names its layout.
const prefix = "leasedt1_"

// ErrInvalid is a token that this key did not seal.
var ErrInvalid = errors.New("the password is not a token of this service, or dates from before a restore")

// Claims is what a token says. Instances of different releases read each other's, so fields are only added.
type Claims struct {
	// Tenures has at least one.
	Tenures []store.TenureID `bson:"t"`
	Caller  access.Reference `bson:"c"`
}

// Seal makes a token with a key of 32 bytes. It needs no escaping in a URI.
func Seal(key []byte, claims Claims) (string, error) {
	sealer, err := newSealer(key)
	if err != nil {
		return "", err
	}
	plain, err := bson.Marshal(claims)
	if err != nil {
		return "", err
	}
	return prefix + base64.RawURLEncoding.EncodeToString(sealer.Seal(nil, nil, plain, []byte(prefix))), nil
}

// Open returns the claims of a token that Seal made with the same key.
func Open(key []byte, token string) (Claims, error) {
	sealer, err := newSealer(key)
	if err != nil {
		return Claims{}, err
	}
	encoded, prefixed := strings.CutPrefix(token, prefix)
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if !prefixed || err != nil {
		return Claims{}, ErrInvalid
	}
	plain, err := sealer.Open(nil, nil, sealed, []byte(prefix))
	if err != nil {
		return Claims{}, ErrInvalid
	}
	var claims Claims
	// A token without a tenure would be fenced by nothing.
	if err := bson.Unmarshal(plain, &claims); err != nil || len(claims.Tenures) == 0 {
		return Claims{}, ErrInvalid
	}
	return claims, nil
}

func newSealer(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
