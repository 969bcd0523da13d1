package leasectl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/leasedhq/leased/internal/cli/supervise"
	"github.com/leasedhq/leased/internal/wire"
)

// Scripts depend on these. 75 is EX_TEMPFAIL, and the last four follow timeout(1).
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNotCurrent  = 3
	exitNotAcquired = 75
	exitStopped     = 124
	exitRunFailed   = 125
	exitNotRunnable = 126
	exitNotFound    = 127
)

// ExitError is an outcome with its exit code.
type ExitError struct {
	Code int
	// Err is nil if there is nothing more to say.
	Err error
}

func (e *ExitError) Error() string {
	if e.Err == nil {
		return ""
	}
	return e.Err.Error()
}

// Usagef makes the error for a command line that cannot be right.
func Usagef(format string, arguments ...any) error {
	return &ExitError{exitUsage, fmt.Errorf(format, arguments...)}
}

// Classify gives a command's error its exit code.
func Classify(err error) *ExitError { return classify(err, exitFailed) }

func classify(err error, otherwise int) *ExitError {
	if known, ok := errors.AsType[*ExitError](err); ok {
		return known
	}
	switch wire.ReasonOf(err) {
	case wire.FieldInvalid, wire.CursorInvalid, wire.SeatsDiffer:
		return &ExitError{exitUsage, err}
	case wire.LeaseLost, wire.StaleGeneration:
		return &ExitError{exitNotCurrent, err}
	case wire.LeaseHeld, wire.LeaseDisabled, wire.HolderBanned, wire.JobCompleted, wire.SlotAhead, wire.SlotExhausted, wire.SlotBackoff, wire.NoSuchWaiter:
		return &ExitError{exitNotAcquired, err}
	default:
		return &ExitError{otherwise, err}
	}
}

// acquireError counts a replay whose tenure has ended as not acquired.
func acquireError(err error) error {
	if wire.ReasonOf(err) == wire.LeaseLost {
		return &ExitError{exitNotAcquired, err}
	}
	return err
}

// interruptible runs work with a context that a signal to end cancels. It returns
// that signal's exit code, or zero if none came.
func interruptible(ctx context.Context, signals <-chan os.Signal, work func(context.Context)) int {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	for code := 0; ; {
		select {
		case <-done:
			return code
		case received := <-signals:
			if number, ok := received.(syscall.Signal); ok && supervise.Ends(received) {
				code = 128 + int(number)
				cancel()
			}
		}
	}
}

// untilInterrupted is interruptible for a command that has no signals to pass on.
func untilInterrupted(ctx context.Context, work func(context.Context)) int {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	return interruptible(ctx, signals, work)
}
