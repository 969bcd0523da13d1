//go:build integration && linux

package upgrade

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// manyLeases are one client's, and enough for a bundle.
type manyLeases struct {
	*site
	held []*client.Lease
}

func holdMany(s *site, endpoints ...string) manyLeases {
	s.t.Helper()
	c, err := client.New(endpoints)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, c.Close()) })
	many := manyLeases{site: s}
	for index := range 12 {
		lease, err := c.Acquire(s.t.Context(), fmt.Sprint("many/", index), client.TTL(12*time.Second))
		must(s.t, err)
		many.held = append(many.held, lease)
	}
	return many
}

// awaitRenewed waits until so many are in a bundle, and then for each one's next renewal.
func (m manyLeases) awaitRenewed(bundled int) {
	m.t.Helper()
	testbed.Eventually(m.t, fmt.Sprint(bundled, " leases in a bundle"), func() bool {
		count, err := m.own.Collection("leases").CountDocuments(m.t.Context(), bson.M{"bundle": bson.M{"$gt": ""}})
		return err == nil && int(count) == bundled
	})
	renewals := make([]<-chan struct{}, len(m.held))
	for index, lease := range m.held {
		_, renewals[index] = lease.Deadline()
	}
	for index, lease := range m.held {
		select {
		case <-renewals[index]:
		case <-lease.Context().Done():
			m.t.Fatalf("%s: %v", lease.Name(), context.Cause(lease.Context()))
		}
	}
}
