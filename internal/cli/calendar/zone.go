// Package calendar turns schedules and zones, as people type them, into the times of a job's slots.
package calendar

import (
	"fmt"
	"time"
	_ "time/tzdata" // Small containers and Windows have no zone database.
)

// Zone loads an IANA time zone.
func Zone(name string) (*time.Location, error) {
	// LoadLocation accepts these, but they do not mean one zone on every host.
	if name == "" || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("time zone %q could differ between hosts: name one, such as UTC or Europe/Berlin", name)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("unknown time zone %q: use an IANA name, such as UTC or Europe/Berlin", name)
	}
	return zone, nil
}
