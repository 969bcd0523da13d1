package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth          = 860
	plotLeft, plotRight = 330, 800
	plotTop             = 72
	barHeight, rowGap   = 13, 12
)

// advantage is how many times better leased did, whichever way the ratio points.
func (t target) advantage(ratio float64) float64 {
	if t.LowerIsBetter {
		return 1 / ratio
	}
	return ratio
}

// chart draws the contests as bars that leave 1x to the right where leased wins
// and to the left where it loses. The axis is logarithmic, so that twice as good
// and half as good are equally long.
func chart(results []result) string {
	rows := chartRows(results)
	least, most := -1.0, 1.0 // Powers of two.
	for _, result := range slices.Concat(rows...) {
		for _, ratio := range []float64{result.Ratio, result.Floor} {
			if ratio > 0 {
				power := math.Log2(result.advantage(ratio))
				least, most = min(least, math.Floor(power-0.5)), max(most, math.Ceil(power))
			}
		}
	}
	position := func(advantage float64) float64 {
		return plotLeft + (math.Log2(advantage)-least)/(most-least)*(plotRight-plotLeft)
	}

	var bars strings.Builder
	bottom := plotTop + rowGap/2
	for _, row := range rows {
		drawRow(&bars, row, bottom, position)
		bottom += len(row)*barHeight + rowGap
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">How many times better leased does</text>
<text x="16" y="48">Throughput, or the inverse of latency. Left of 1x the other side wins.</text>
<rect x="560" y="38" width="12" height="12" fill="%s"/><text x="577" y="48">1 member</text>
<rect x="650" y="38" width="12" height="12" fill="%s"/><text x="667" y="48">3 members</text>
<path d="M756 37v14" stroke="#1f2328" stroke-width="2"/><text x="763" y="48">floor</text>
`, chartWidth, bottom+28, barColour(1), barColour(3))
	for power := least; power <= most; power++ {
		x, colour, label := position(math.Exp2(power)), "#d8dee4", times(math.Exp2(power))
		if power == 0 {
			colour = "#57606a"
		} else if power < 0 {
			label = "1/" + grouped(math.Exp2(-power))
		}
		fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="%s"/><text x="%.1f" y="%d" text-anchor="middle">%s</text>`+"\n",
			x, plotTop, bottom, colour, x, bottom+16, label)
	}
	return svg.String() + bars.String() + "</svg>\n"
}

// chartRows groups the contests' results by comparison.
func chartRows(results []result) (rows [][]result) {
	for _, next := range results {
		if next.Rounds == 0 {
			continue
		}
		index := slices.IndexFunc(rows, func(row []result) bool { return row[0].Workload == next.Workload && row[0].Against == next.Against })
		if index < 0 {
			index, rows = len(rows), append(rows, nil)
		}
		rows[index] = append(rows[index], next)
	}
	return rows
}

func drawRow(svg *strings.Builder, row []result, top int, position func(float64) float64) {
	first, height := row[0], len(row)*barHeight
	fmt.Fprintf(svg, `<text x="16" y="%d"><tspan font-weight="bold">%s</tspan> against %s</text>`+"\n",
		top+height/2+4, html.EscapeString(first.Workload), html.EscapeString(first.Against))
	for index, result := range row {
		advantage := result.advantage(result.Ratio)
		even, end, y := position(1), position(advantage), top+index*barHeight
		fmt.Fprintf(svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%d" y="%d" font-size="11">%s</text>`+"\n",
			min(even, end), y, max(math.Abs(end-even), 1), barHeight-1, barColour(result.Members), plotRight+8, y+barHeight-3, times(advantage))
	}
	if first.Floor > 0 {
		fmt.Fprintf(svg, `<path d="M%.1f %dv%d" stroke="#1f2328" stroke-width="2"/>`+"\n", position(first.advantage(first.Floor)), top-2, height+3)
	}
}

// barColour uses a pair that colour-blind readers can tell apart.
func barColour(members int) string {
	if members == 1 {
		return "#3b8fd4"
	}
	return "#e69f00"
}
