package mongodb

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/leasedhq/leased/internal/store"
)

// Description is what a database says of its format and its instances.
type Description struct {
	// Format is zero if no instance has used the database.
	Format store.Format
	// Switching says that Upgrade has begun and not finished.
	Switching bool
	// Gateways are those of the live instances.
	Gateways []string
}

// Describe changes nothing, and so works before the first start.
func Describe(ctx context.Context, database *mongo.Database) (Description, error) {
	stored, err := readMeta(ctx, database)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return Description{}, nil
	}
	if err != nil {
		return Description{}, err
	}
	gateways, err := liveGateways(ctx, database)
	return Description{Format: stored.Format, Switching: stored.Switching, Gateways: gateways}, err
}
