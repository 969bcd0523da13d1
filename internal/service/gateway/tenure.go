package gateway

import (
	"crypto/sha256"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/core/lease"
	"github.com/leasedhq/leased/internal/service/gateway/protocol"
	"github.com/leasedhq/leased/internal/store"
)

// Tenures are what a URI is fenced by: its own tenure, and then any others in name order.
// The end of any one is the end of the URI.
type Tenures []store.TenureID

// own has the receipts of plain writes, and stands for them all in logs. It is zero before a login.
func (t Tenures) own() store.TenureID {
	if len(t) == 0 {
		return store.TenureID{}
	}
	return t[0]
}

// key is the same only for the same tenures, since a name holds no zero byte.
func (t Tenures) key() []byte {
	key := make([]byte, 0, 128)
	for _, tenure := range t {
		key = append(append(key, tenure.Name...), 0)
		key = append(strconv.AppendInt(key, tenure.Generation, 10), 0)
	}
	return key
}

// Stale is the error for a command after a tenure's end. The reason is empty if it is
// not known. partsRemain says that parts of the command had committed before the end.
func Stale(ended store.TenureID, reason lease.EndReason, partsRemain bool) *protocol.Error {
	why := "is not current"
	if reason != "" {
		why = "has ended (" + string(reason) + ")"
	}
	effect := "nothing of this command was applied"
	if partsRemain {
		effect = "the parts of this command that committed before the end remain, and the rest was not applied"
	}
	return protocol.Errorf(protocol.StaleGeneration, "generation %d of lease %q %s: %s", ended.Generation, ended.Name, why, effect)
}

// Session is the id by which MongoDB knows one of a tenure's sessions. It is the same on every instance.
type Session [16]byte

// session maps a driver's lsid. Every instance of every release must map it alike.
func (t Tenures) session(lsid bson.RawValue) (Session, error) {
	document, _ := lsid.DocumentOK()
	subtype, id, ok := document.Lookup("id").BinaryOK()
	if _, beyond := document.IndexErr(1); !ok || subtype != bson.TypeBinaryUUID || len(id) != len(Session{}) || beyond == nil {
		return Session{}, protocol.Errorf(protocol.BadValue, "a session must be a document with only a UUID in its id")
	}
	sum := sha256.Sum256(append(t.key(), id...))
	return Session(sum[:len(Session{})]), nil
}

func (s Session) lsid() bson.Raw {
	return protocol.Document(protocol.Set("id", bson.Binary{Subtype: bson.TypeBinaryUUID, Data: s[:]}))
}

// String is 32 hexadecimal digits.
func (s Session) String() string { return fmt.Sprintf("%x", s[:]) }
