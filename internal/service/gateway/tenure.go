package gateway

import (
	"crypto/sha256"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// Tenure is what a URI is fenced by.
type Tenure struct {
	Name       string
	Generation int64
}

// Stale is the error for a command after the tenure's end. The reason is empty if it is
// not known. partsRemain says that parts of the command had committed before the end.
func (t Tenure) Stale(reason lease.EndReason, partsRemain bool) *protocol.Error {
	why := "is not current"
	if reason != "" {
		why = "has ended (" + string(reason) + ")"
	}
	effect := "nothing of this command was applied"
	if partsRemain {
		effect = "the parts of this command that committed before the end remain, and the rest was not applied"
	}
	return protocol.Errorf(protocol.StaleGeneration, "generation %d of lease %q %s: %s", t.Generation, t.Name, why, effect)
}

// Session is the id by which MongoDB knows one of a tenure's sessions. It is the same on every instance.
type Session [16]byte

// session maps a driver's lsid. Every instance of every release must map it alike.
func (t Tenure) session(lsid bson.RawValue) (Session, error) {
	document, _ := lsid.DocumentOK()
	subtype, id, ok := document.Lookup("id").BinaryOK()
	if _, beyond := document.IndexErr(1); !ok || subtype != bson.TypeBinaryUUID || len(id) != len(Session{}) || beyond == nil {
		return Session{}, protocol.Errorf(protocol.BadValue, "a session must be a document with only a UUID in its id")
	}
	// A name holds no zero byte.
	sum := sha256.Sum256(append([]byte(t.Name+"\x00"+strconv.FormatInt(t.Generation, 10)+"\x00"), id...))
	return Session(sum[:len(Session{})]), nil
}

func (s Session) lsid() bson.Raw {
	return protocol.Document(protocol.Set("id", bson.Binary{Subtype: bson.TypeBinaryUUID, Data: s[:]}))
}

// String is 32 hexadecimal digits.
func (s Session) String() string { return fmt.Sprintf("%x", s[:]) }
