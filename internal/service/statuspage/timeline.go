package statuspage

import (
	"fmt"
	"slices"
	"time"
)

const (
	// maxLanes keeps the picture on one screen when every tenure has a new holder.
	maxLanes = 10
	maxTicks = 8
	// minBarWidth, in percent, keeps a job of milliseconds visible among days.
	minBarWidth = 0.4
	// characterWidth is about how many percent of a lane one letter takes.
	characterWidth = 0.85
	day            = 24 * time.Hour
)

// timeline lays tenures out on one time axis, with a lane for each holder.
// Positions and widths are percentages of that axis.
type timeline struct {
	Lanes []lane
	Ticks []tick
}

type lane struct {
	Holder string
	Bars   []bar
}

type bar struct {
	Tenure   tenure
	X, Width float64
	// SolidWidth leaves out the silence at the end of an expired tenure.
	SolidWidth float64
	// Label is as much of the generation and the result as fits.
	Label string
}

type tick struct {
	X     float64
	Label string
}

type axis struct {
	from   time.Time
	length time.Duration
}

func (a axis) width(length time.Duration) float64 { return 100 * float64(length) / float64(a.length) }

// drawTimeline takes tenures newest first, and gives the latest holder the top lane.
func drawTimeline(tenures []tenure) timeline {
	if len(tenures) == 0 {
		return timeline{}
	}
	from := slices.MinFunc(tenures, func(a, b tenure) int { return a.From.Compare(b.From) }).From
	until := slices.MaxFunc(tenures, func(a, b tenure) int { return a.Until.Compare(b.Until) }).Until
	scale := axis{from: from, length: max(until.Sub(from), time.Millisecond)}

	drawn := timeline{Ticks: scale.ticks()}
	lanes := map[string]int{}
	for _, one := range tenures {
		holder := one.GetLease().GetHolder()
		index, known := lanes[holder]
		if !known {
			index = min(len(lanes), maxLanes-1)
			lanes[holder] = index
			if len(lanes) <= maxLanes {
				drawn.Lanes = append(drawn.Lanes, lane{Holder: holder})
			} else {
				drawn.Lanes[index].Holder = fmt.Sprintf("%d other holders", len(lanes)-index)
			}
		}
		drawn.Lanes[index].Bars = append(drawn.Lanes[index].Bars, scale.bar(one))
	}
	return drawn
}

func (a axis) bar(one tenure) bar {
	drawn := bar{Tenure: one, Width: max(a.width(one.Length()), minBarWidth)}
	drawn.X = min(a.width(one.From.Sub(a.from)), 100-drawn.Width)
	drawn.SolidWidth = drawn.Width
	if one.End == "expired" {
		drawn.SolidWidth = min(max(a.width(one.Length()-one.Silence()), minBarWidth), drawn.Width)
	}
	generation := fmt.Sprintf("#%d", one.GetLease().GetGeneration())
	for _, label := range []string{generation, generation + " " + one.Result()} {
		if float64(len(label)+1)*characterWidth <= drawn.Width {
			drawn.Label = label
		}
	}
	return drawn
}

// ticks marks round times.
func (a axis) ticks() []tick {
	steps := []time.Duration{
		time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond,
		time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
		time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute,
		time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day,
	}
	step := (a.length / maxTicks).Truncate(day) + day
	if index := slices.IndexFunc(steps, func(step time.Duration) bool { return a.length/step < maxTicks }); index >= 0 {
		step = steps[index]
	}
	layout := "Jan 2"
	switch {
	case step < time.Second:
		layout = "15:04:05.000"
	case step < time.Minute:
		layout = time.TimeOnly
	case step < day:
		layout = "Jan 2 15:04"
	}
	var marks []tick
	for at := a.from.Truncate(step).Add(step); len(marks) < maxTicks; at = at.Add(step) {
		// A label is centred on its mark, and needs room on both sides.
		x := a.width(at.Sub(a.from))
		if x > 96 {
			break
		}
		if x >= 4 {
			marks = append(marks, tick{X: x, Label: at.UTC().Format(layout)})
		}
	}
	return marks
}
