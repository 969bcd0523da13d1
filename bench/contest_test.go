package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestARoundCountsTheCallsInFlightAndTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := newLoad(2, 10, func(ctx context.Context, caller int) error {
			return pause(ctx, []time.Duration{250 * time.Millisecond, 800 * time.Millisecond}[caller])
		})
		for range 2 {
			got, err := load.round(t.Context(), time.Second)
			if err != nil || got.operations != 60 || got.elapsed != 1600*time.Millisecond || quantile(milliseconds(got.latencies), 1) != 800 {
				t.Fatalf("got %+v, %v", got, err)
			}
		}
		if !slices.Equal(load.counted, []int64{8, 4}) || load.total() != 12 {
			t.Errorf("counted %v", load.counted)
		}
	})
}

func TestAFailedCallFailsTheRound(t *testing.T) {
	refused := errors.New("refused")
	load := newLoad(2, 1, func(ctx context.Context, caller int) error {
		if caller == 0 {
			return refused
		}
		return pause(ctx, time.Hour)
	})
	if _, err := load.round(t.Context(), time.Hour); !errors.Is(err, refused) || load.total() != 0 {
		t.Errorf("got %v after %d calls", err, load.total())
	}
}

func TestContestantsAlternateAndTheWarmUpIsLeftOut(t *testing.T) {
	var order string
	var verdict error
	scripted := func(name string, throughputs ...int) preparer {
		return func(context.Context, *lab) (contestant, error) {
			left := rounds(time.Millisecond, throughputs...)
			return contestant{verify: func(context.Context) error { return verdict }, round: func(context.Context, time.Duration) (next sample, _ error) {
				order += name
				next, left = left[0], left[1:]
				return next, nil
			}}, nil
		}
	}
	scripts := contest{leased: scripted("L", 1, 50, 70), peers: []peer{
		{scripted("a", 999, 20, 20), target{Against: "a"}}, {scripted("b", 999, 100, 140), target{Against: "b"}},
	}}
	lab := &lab{settings: settings{rounds: 2}}
	results, err := scripts.run(t.Context(), lab)
	if err != nil || order != "LababLbLa" || results[0].Ratio != 3 || results[1].Ratio != 0.5 || results[1].Against != "b" {
		t.Errorf("in the order %s: got %+v, %v", order, results, err)
	}

	verdict = errors.New("a write is missing")
	if results, err := scripts.run(t.Context(), lab); !errors.Is(err, verdict) || results != nil {
		t.Errorf("a failed verification gave %v, %v", results, err)
	}
}

func TestTakeoversMeasureLatenessAndRefuseAnEarlyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		after := func(lateness time.Duration) (sample, error) {
			return takeovers(2, func(context.Context, int) (time.Duration, error) { return expiryTTL + lateness, nil })(t.Context(), 0)
		}
		if got, err := after(7); err != nil || !slices.Equal(got.latencies, []time.Duration{7, 7}) {
			t.Errorf("got %+v, %v", got, err)
		}
		if _, err := after(-time.Millisecond); err == nil {
			t.Error("an early takeover passed")
		}
	})
}

func TestVerificationFindsLostAndRepeatedWrites(t *testing.T) {
	lab := &lab{members: 1, callers: 2}
	t.Cleanup(lab.close)
	writes, err := mongoWrites(3)(t.Context(), lab)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := writes.round(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	if err := writes.verify(t.Context()); err != nil {
		t.Fatal(err)
	}
	collection := lab.direct.set.client.Database(dataDatabase).Collection("counters")
	for stored, want := range map[int]string{0: "document 4: the database has 0", 2: "document 4: the database has 2"} {
		if _, err := collection.ReplaceOne(t.Context(), byID(4), map[string]int{"n": stored}); err != nil {
			t.Fatal(err)
		}
		if err := writes.verify(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := collection.DeleteOne(t.Context(), byID(4)); err != nil {
		t.Fatal(err)
	}
	if writes.verify(t.Context()) == nil {
		t.Error("a missing document passed")
	}
}
