package leasedtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/leasedhq/leased/client"
	"github.com/leasedhq/leased/leasedtest"
)

// This is the test that docs/testing.md shows.
func TestWorkSurvivesLosingItsLease(t *testing.T) {
	t.Parallel()
	service := leasedtest.Start(t)

	runs := 0
	err := service.Client().Lead(t.Context(), "settlement", func(ctx context.Context, lease *client.Lease) error {
		if runs++; runs == 1 {
			service.EndTenure("settlement")
		}
		_, err := lease.Write(ctx, client.Insert("bank", "payments", bson.M{"run": runs}))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	database, err := mongo.Connect(options.Client().ApplyURI(service.MongoURI()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = database.Disconnect(t.Context()) }()
	var written []int
	err = database.Database("bank").Collection("payments").Distinct(t.Context(), "run", bson.M{}).Decode(&written)
	if err != nil || len(written) != 1 || written[0] != 2 {
		t.Errorf("runs %v wrote (%v), want only the second", written, err)
	}
}

// recorder keeps the failures that leasedtest reports to a user's test.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, arguments ...any) {
	r.failures += fmt.Sprintf(format, arguments...)
}

func TestServersOnOneMongoAreSeparate(t *testing.T) {
	t.Parallel()
	first := leasedtest.Start(t)
	watched := &recorder{TB: t}
	second := leasedtest.Start(watched, leasedtest.OnMongo(first.MongoURI()), leasedtest.AllowWrite("job=bank.payments"))
	if _, err := first.Client().Acquire(t.Context(), "job"); err != nil {
		t.Fatal(err)
	}

	second.EndTenure("job")
	if !strings.Contains(watched.failures, `nobody holds "job"`) {
		t.Errorf("ending no tenure reported %q", watched.failures)
	}

	lease, err := second.Client().Acquire(t.Context(), "job")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := lease.Write(t.Context(), client.Insert("bank", "payments", bson.M{})); err != nil {
		t.Error(err)
	}
	if _, err := lease.Write(t.Context(), client.Insert("bank", "accounts", bson.M{})); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("a write outside the policy gave %v", err)
	}
}
