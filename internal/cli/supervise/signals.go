//go:build unix

package supervise

import (
	"cmp"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// CatchSignals catches, for the rest of the process's life, the signals that Run
// passes on. HUP under nohup and INT after a script's & stay ignored, also for the command.
func CatchSignals() <-chan os.Signal {
	caught := []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGALRM, syscall.SIGABRT,
	}
	signals := make(chan os.Signal, len(caught))
	for _, candidate := range caught {
		if !signal.Ignored(candidate) {
			signal.Notify(signals, candidate)
		}
	}
	// A message to a closed standard error must not end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// Ends reports whether a signal asks a program to end.
func Ends(received os.Signal) bool {
	return received == syscall.SIGHUP || received == syscall.SIGINT ||
		received == syscall.SIGQUIT || received == syscall.SIGTERM
}

// SignalName is a name such as SIGKILL, or empty for zero.
func SignalName(number syscall.Signal) string {
	if number == 0 {
		return ""
	}
	return cmp.Or(unix.SignalName(number), number.String())
}

// arrived takes the signals that have reached this process so far. One that was
// sent to the command too can have ended it before it shows on the channel.
func arrived(signals <-chan os.Signal) (numbers []syscall.Signal) {
	// Stop returns only when the runtime has delivered every signal that it holds.
	barrier := make(chan os.Signal, 1)
	signal.Notify(barrier, syscall.SIGPIPE)
	signal.Stop(barrier)
	for range len(signals) {
		if number, ok := (<-signals).(syscall.Signal); ok {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// firstToEnd is the first of the signals that asks a program to end, or zero.
func firstToEnd(numbers ...syscall.Signal) syscall.Signal {
	for _, number := range numbers {
		if Ends(number) {
			return number
		}
	}
	return 0
}
