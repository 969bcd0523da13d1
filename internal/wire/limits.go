// Package wire holds what the service and its Go clients must agree on: errors,
// limits and connection settings.
package wire

import (
	"slices"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits of the API. The proto's comments state the same numbers.
const (
	DefaultTTL   = 30 * time.Second
	MinTTL       = 500 * time.Millisecond
	MaxTTL       = 24 * time.Hour
	MaxLockDelay = time.Minute
	MaxBound     = 366 * 24 * time.Hour
	MaxBan       = 30 * 24 * time.Hour

	DefaultHandoverGrace = 30 * time.Second
	MaxHandoverGrace     = time.Hour

	MaxOverdueAfter = 366 * 24 * time.Hour
	MaxBackoff      = 24 * time.Hour

	MaxSignalBytes = 32
	MaxLabelBytes  = 256
	MaxReasonBytes = 1024
	MaxValueBytes  = 4 << 10

	MaxOperations = 1024
	MaxWriteBytes = 4 << 20
	MaxDepth      = 100
	MaxWriteTime  = 5 * time.Second

	MaxSeats = 1000
	// MaxJointLeases counts the main lease too.
	MaxJointLeases = 16
	// MaxBundle is the most tenures in one RenewBundle.
	MaxBundle = 1000

	DefaultPageSize = 100
	MaxPageSize     = 1000

	// HeartbeatInterval is the longest silence on a healthy Watch stream.
	HeartbeatInterval = 5 * time.Second
)

// RenewAfter is when a holder should renew. A sixth of the default TTL leaves
// time to outlast a frozen MongoDB primary, which stops writes for about 21 s;
// a third does not.
func RenewAfter(ttl time.Duration) time.Duration { return ttl / 6 }

// ValidFor is how long a holder may trust a grant or renewal. The tenth held
// back covers clock-rate drift and the time that work takes to stop.
func ValidFor(ttl time.Duration) time.Duration { return ttl - ttl/10 }

// CheckName vets a lease's name.
func CheckName(name string) error {
	if name == "" {
		return InvalidField("name", "is required")
	}
	return CheckLabel("name", name)
}

// CheckAlso vets the names of the leases that are held together with main.
func CheckAlso(main string, also []string) error {
	if len(also) >= MaxJointLeases {
		return InvalidField("also", "must name at most %d other leases, not %d", MaxJointLeases-1, len(also))
	}
	for index, name := range also {
		if name == "" {
			return InvalidField("also", "must not have an empty name")
		}
		if err := CheckLabel("also", name); err != nil {
			return err
		}
		if name == main || slices.Contains(also[:index], name) {
			return InvalidField("also", "must not repeat the lease %q", name)
		}
	}
	return nil
}

// CheckLabel vets a holder, job key, request id or prefix, which may be empty.
func CheckLabel(field, text string) error { return checkLine(field, text, MaxLabelBytes) }

// CheckReason vets an operator's reason.
func CheckReason(text string) error { return checkLine("reason", text, MaxReasonBytes) }

// CheckValue vets what a holder advertises.
func CheckValue(value string) error { return checkText("value", value, MaxValueBytes) }

// CheckGeneration vets a generation that names a tenure.
func CheckGeneration(generation int64) error {
	if generation <= 0 {
		return InvalidField("generation", "must be a positive number from Acquire, not %d", generation)
	}
	return nil
}

// CheckTTL vets a TTL.
func CheckTTL(ttl time.Duration) error { return CheckRange("ttl", ttl, MinTTL, MaxTTL) }

// CheckLockDelay vets a lock delay.
func CheckLockDelay(delay time.Duration) error {
	return CheckRange("lock_delay", delay, 0, MaxLockDelay)
}

// CheckRange vets a duration that must lie between two bounds, both included.
func CheckRange(field string, duration, least, most time.Duration) error {
	if duration < least || duration > most {
		return InvalidField(field, "must be from %v to %v, not %v", least, most, duration)
	}
	return nil
}

func checkLine(field, text string, limit int) error {
	if err := checkText(field, text, limit); err != nil {
		return err
	}
	for _, character := range text {
		if unicode.IsControl(character) {
			return InvalidField(field, "must have no control characters, but has %U", character)
		}
	}
	return nil
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return InvalidField(field, "must be at most %d bytes, not %d", limit, len(text))
	}
	if !utf8.ValidString(text) {
		return InvalidField(field, "must be UTF-8")
	}
	return nil
}
