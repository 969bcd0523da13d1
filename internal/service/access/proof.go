package access

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"strings"
)

const (
	// credentialPrefix lets secret scanners, and the auth file's parser, recognise a credential.
	credentialPrefix = "leased_"
	hashPrefix       = "sha256:"
)

// proof is the hash of a credential, or one identity in a verified certificate.
type proof struct {
	hash     [sha256.Size]byte
	identity string
}

// NewCredential returns a bearer credential and the hash that stands for it in
// an auth file. With over 128 random bits it cannot be guessed, so a fast hash
// is enough and every call can afford to check it.
func NewCredential() (credential, hash string) {
	credential = credentialPrefix + rand.Text() + rand.Text()
	sum := credentialProof(credential).hash
	return credential, hashPrefix + hex.EncodeToString(sum[:])
}

func credentialProof(credential string) proof {
	return proof{hash: sha256.Sum256([]byte(credential))}
}

// parseHash never quotes its text, which may be a credential pasted by mistake.
func parseHash(text string) (proof, error) {
	digits, prefixed := strings.CutPrefix(text, hashPrefix)
	sum, err := hex.DecodeString(digits)
	if !prefixed || err != nil || len(sum) != sha256.Size {
		return proof{}, errors.New(`a credential is listed by its hash, "sha256:" and 64 hex digits, as "leased credential" prints it`)
	}
	parsed := proof{hash: [sha256.Size]byte(sum)}
	if parsed == credentialProof("") {
		return proof{}, errors.New("this is the hash of an empty credential")
	}
	return parsed, nil
}

func parseIdentity(text string) (proof, error) {
	kind, value, _ := strings.Cut(text, ":")
	switch {
	case value != "" && kind == "dns":
		return proof{identity: strings.ToLower(text)}, nil
	case value != "" && (kind == "uri" || kind == "email" || kind == "cn"):
		return proof{identity: text}, nil
	default:
		return proof{}, errors.New(`a certificate is listed as "uri:", "dns:", "email:" or "cn:" and then the name, such as "cn:worker"`)
	}
}

// identities lists what a certificate vouches for, in the order in which it counts.
func identities(certificate *x509.Certificate) []string {
	var found []string
	for _, uri := range certificate.URIs {
		found = append(found, "uri:"+uri.String())
	}
	for _, name := range certificate.DNSNames {
		found = append(found, "dns:"+strings.ToLower(name))
	}
	for _, address := range certificate.EmailAddresses {
		found = append(found, "email:"+address)
	}
	if name := certificate.Subject.CommonName; name != "" {
		found = append(found, "cn:"+name)
	}
	return found
}
