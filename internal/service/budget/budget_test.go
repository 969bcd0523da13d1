package budget

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasedhq/leased/internal/wire"
)

// fill takes the largest writes until one is refused.
func fill(t *testing.T, b *Budget) (releases []func()) {
	t.Helper()
	for {
		release, err := b.TakeMessage(t.Context(), wire.MaxWriteBytes)
		if wire.ReasonOf(err) == wire.Overloaded {
			return releases
		}
		if err != nil {
			t.Fatal(err)
		}
		releases = append(releases, release)
	}
}

func TestLargeWritesLeaveRoomForSmallOnesAndReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		if admitted := len(fill(t, b)); admitted != 5 {
			t.Errorf("%d of the largest writes were admitted", admitted)
		}
		if _, err := b.TakeMessage(t.Context(), SmallBytes); err != nil {
			t.Error(err)
		}
		if _, err := b.TakeRead(t.Context(), 1<<30); err != nil {
			t.Error(err)
		}
	})
}

func TestCallersWaitInOrderUntilTheirTimeIsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		releases := fill(t, b)
		leaving, leave := context.WithCancel(t.Context())
		var answers [3]error
		for i, ctx := range []context.Context{leaving, t.Context(), t.Context()} {
			go func() { _, answers[i] = b.TakeMessage(ctx, wire.MaxWriteBytes) }()
			synctest.Wait()
		}
		leave()
		synctest.Wait()
		releases[0]()
		time.Sleep(maxWait)
		synctest.Wait()
		if !errors.Is(answers[0], context.Canceled) || answers[1] != nil || wire.ReasonOf(answers[2]) != wire.Overloaded {
			t.Errorf("got %v, want a cancellation, room and OVERLOADED", answers)
		}
	})
}

func TestOnlySoManyCallersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		fill(t, b)
		for range 256 {
			go func() { _, _ = b.TakeMessage(t.Context(), wire.MaxWriteBytes) }()
		}
		synctest.Wait()
		began := time.Now()
		_, err := b.TakeMessage(t.Context(), wire.MaxWriteBytes)
		if wire.ReasonOf(err) != wire.Overloaded || time.Since(began) > 0 {
			t.Errorf("got %v after %v, want OVERLOADED at once", err, time.Since(began))
		}
	})
}
