package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"math"
)

// drawChart draws by how much each target is met or missed, on a logarithmic scale.
func drawChart(targets []target) []byte {
	const (
		width, top, rowHeight = 900, 44, 22
		labelsEnd             = 430
		// goal is the x of a value that equals its target, and doubling is the distance to a value that is twice as
		// good.
		goal, doubling = 570, 60
	)
	var svg bytes.Buffer
	height := top + rowHeight*len(targets) + 10
	const opening = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" ` +
		`font-family="sans-serif" font-size="12" fill="#1a1e26">`
	fmt.Fprintf(&svg, opening+"\n", width, height)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="#fff"/>`)
	text := func(x float64, y int, anchor, content string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(content))
	}
	for i, label := range []string{"¼", "½", "the goal", "2×", "4×", "8× better"} {
		x := goal + (i-2)*doubling
		text(float64(x), top-14, "middle", label)
		stroke := "#dfe3e8"
		if x == goal {
			stroke = "#1a1e26"
		}
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="%s"/>`+"\n", x, top-8, height-8, stroke)
	}
	for i, t := range targets {
		y := top + i*rowHeight
		value, verdict := t.outcome()
		text(labelsEnd, y+12, "end", t.Name)
		text(width-8, y+12, "end", fmt.Sprintf("%s (%s)", cmp.Or(value, verdict), t.goal()))
		if t.Value == nil {
			continue
		}
		margin := math.Log2(*t.Value / t.Target)
		if t.Bound == atMost {
			margin = -margin
		}
		end := goal + doubling*max(-2.2, min(margin, 3.2))
		fill := "#bd2a2a"
		if t.Met {
			fill = "#13753c"
		}
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`+"\n",
			min(end, goal), y+1, max(1, math.Abs(end-goal)), fill)
	}
	return append(svg.Bytes(), "</svg>\n"...)
}
