//go:build unix

package supervise

import (
	"encoding/gob"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// plan is the wrapper's first message. The command travels here and not in the
// keeper's arguments, so that killing by a pattern does not hit the keeper too.
type plan struct {
	Path       string
	Arguments  []string
	Deadline   instant
	Grace      time.Duration
	PauseFor   time.Duration
	Terminal   bool // there is a controlling terminal
	Foreground bool // standard input is a terminal, and the command gets it
}

// order is each later message of the wrapper. One field is set.
type order struct {
	Deadline instant
	Signal   syscall.Signal
	Stop     bool
	Yield    bool
}

// report is a message of the keeper. One field is set, and the last two are final.
type report struct {
	Group     int            // the command has started
	Suspended syscall.Signal // the command was stopped by this signal
	Paused    bool           // the keeper has stopped the command
	Resumed   bool           // the keeper has continued it
	Outlived  bool           // the command has ended after a signal, and its group has not
	Failure   string         // the command could not be started
	Result    *Result        // nothing of the command is left
}

// instant is a reading of the system's monotonic clock. Unlike a time.Time or a
// remaining duration, it means the same to another process, however late it arrives.
type instant int64

func now() instant {
	var reading unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // Fails only for an unknown clock.
	return instant(reading.Nano())
}

// instantOf reads the system's clock first, so a pause in between errs early.
func instantOf(moment time.Time) instant {
	base := now()
	return base.add(time.Until(moment))
}

func (i instant) add(duration time.Duration) instant { return i + instant(duration) }

// receive delivers messages until the other side has gone, then closes the channel.
func receive[Message any](decoder *gob.Decoder) <-chan Message {
	messages := make(chan Message)
	go func() {
		defer close(messages)
		for {
			var message Message
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}
