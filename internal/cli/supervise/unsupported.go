//go:build !unix

package supervise

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// Supported says whether Run works on this system.
const Supported = false

// Init does nothing: this system has no keeper.
func Init() {}

// CatchSignals catches nothing on this system.
func CatchSignals() <-chan os.Signal { return nil }

// Ends reports whether a signal asks a program to end.
func Ends(received os.Signal) bool { return received == os.Interrupt }

// SignalName is empty: no command runs on this system.
func SignalName(syscall.Signal) string { return "" }

// Run fails: this system has no process groups.
func Run(context.Context, Command) (Result, error) { return Result{}, errors.ErrUnsupported }
