// Package period names the hour, day, week or month that a moment falls in. Hosts
// that agree on the time and the zone get the same name, which makes it a job key.
//
// The names are stored by the service, so their spelling must never change.
package period

import (
	"fmt"
	"time"
	_ "time/tzdata" // Small containers and Windows have no zone database.
)

// Key names the period of the given unit that contains moment, in an IANA zone.
func Key(unit, zone string, moment time.Time) (string, error) {
	// LoadLocation accepts these, but they do not mean one zone on every host.
	if zone == "" || zone == "Local" || zone == "localtime" {
		return "", fmt.Errorf("time zone %q could differ between hosts: name one, such as UTC or Europe/Berlin", zone)
	}
	location, err := time.LoadLocation(zone)
	if err != nil {
		return "", fmt.Errorf("unknown time zone %q: use an IANA name, such as UTC or Europe/Berlin", zone)
	}
	local := moment.In(location)
	switch unit {
	case "hour":
		// The offset tells apart the two hours that share a number when clocks go back.
		return local.Format("2006-01-02T15Z07:00"), nil
	case "day":
		return local.Format(time.DateOnly), nil
	case "week":
		year, week := local.ISOWeek()
		return fmt.Sprintf("%04d-W%02d", year, week), nil
	case "month":
		return local.Format("2006-01"), nil
	default:
		return "", fmt.Errorf("unknown period %q: use hour, day, week or month", unit)
	}
}
