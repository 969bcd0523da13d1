//go:build unix && integration

package main

import (
	"os/exec"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestEveryPaymentIsSettledOnceThroughAKillAndAFreeze(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), testbed.Build(t, "examples/settlement")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	rest := string(output)
	for _, step := range []string{"leads", "KILLING", "leads", "FREEZING", "leads", "WAKING", "STALE_GENERATION", "Verified: all 100000"} {
		var found bool
		if _, rest, found = strings.Cut(rest, step); !found {
			t.Fatalf("no %q in its place:\n%s", step, output)
		}
	}
}

func TestVerificationCatchesAPaymentSettledTwice(t *testing.T) {
	bank := testbed.Client(t).Database(testbed.Database(t))
	if err := createPayments(t.Context(), bank); err != nil {
		t.Fatal(err)
	}
	for _, filter := range []bson.M{{}, {"_id": 7}} {
		if _, err := bank.Collection("payments").UpdateMany(t.Context(), filter, bson.M{"$inc": bson.M{"settlements": 1}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := verify(t.Context(), bank); err == nil || !strings.Contains(err.Error(), "only 99999 of 100000") {
		t.Fatalf("got %v", err)
	}
}
