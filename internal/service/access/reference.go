package access

import "crypto/sha256"

// Reference names a caller and what it showed, without the credential itself. It
// travels inside the gateway's tokens, and proves nothing unless it was sealed.
type Reference struct {
	Principal string `bson:"p,omitempty"`
	Hash      []byte `bson:"h,omitempty"`
	Identity  string `bson:"i,omitempty"`
}

// Reference lets another instance act for the caller.
func (c Caller) Reference() Reference {
	reference := Reference{Principal: c.Principal, Identity: c.proof.identity}
	if c.proof.hash != [sha256.Size]byte{} {
		reference.Hash = c.proof.hash[:]
	}
	return reference
}

// Resume returns the caller behind a trusted reference. This Gate's files govern it,
// so one from an instance that asks for less may do nothing.
func (g *Gate) Resume(peer string, reference Reference) Caller {
	caller := Caller{Principal: reference.Principal, Peer: peer}
	if g.principals == nil {
		caller.unrestricted = g.clientCAs == nil || reference.Principal != ""
		return caller
	}
	caller.gate = g
	caller.proof.identity = reference.Identity
	copy(caller.proof.hash[:], reference.Hash)
	return caller
}
