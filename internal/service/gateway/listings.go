package gateway

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/service/gateway/protocol"
)

// visibleCollections leaves in a batch of listCollections only what the lease may read.
func visibleCollections(reply bson.Raw, batch string, r *request) bson.Raw {
	cursor, ok := reply.Lookup("cursor").DocumentOK()
	if !ok {
		return reply
	}
	kept := keepNamed(cursor.Lookup(batch), func(name string) bool { return r.reach.Read(r.command.Database, name) == nil })
	return protocol.Rewrite(reply, protocol.Set("cursor", protocol.Rewrite(cursor, protocol.Set(batch, kept))))
}

// visibleDatabases leaves in a reply of listDatabases only those in which the lease may read.
func visibleDatabases(reply bson.Raw, r *request) bson.Raw {
	if protocol.Failure(reply) != nil {
		return reply
	}
	kept := keepNamed(reply.Lookup("databases"), r.reach.ReadsSome)
	changes := []protocol.Change{protocol.Set("databases", kept)}
	if !reply.Lookup("totalSize").IsZero() {
		var total int64
		for _, database := range kept {
			size, _ := database.Lookup("sizeOnDisk").AsInt64OK()
			total += size
		}
		changes = append(changes, protocol.Set("totalSize", total), protocol.Set("totalSizeMb", total>>20))
	}
	return protocol.Rewrite(reply, changes...)
}

func keepNamed(array bson.RawValue, visible func(name string) bool) []bson.Raw {
	kept := []bson.Raw{}
	for _, value := range protocol.Fields(array.Value) {
		entry, _ := value.DocumentOK()
		if name, _ := entry.Lookup("name").StringValueOK(); visible(name) {
			kept = append(kept, entry)
		}
	}
	return kept
}
