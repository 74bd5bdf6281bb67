package main

import (
	"bytes"
	"fmt"
	"html"
)

// The chart's layout, in pixels.
const (
	chartWidth = 760
	barsLeft   = 170
	barsWidth  = 440
	barHeight  = 13
	groupGap   = 12
	chartTop   = 44
)

var colours = map[string]string{"pawl": "#0b6bcb", "ready bytes": "#9cc3ec", "apiserver": "#555"}

// chart draws each contender's quiet throughput as a multiple of the apiserver's, or returns nil.
func (r *report) chart() []byte {
	var bars []measurement
	longest := 0.0
	for _, m := range r.Measurements {
		if m.Scenario == "reads" && m.Unit == perSecond {
			m.Value /= r.rate(m.Scenario, m.Case, "apiserver")
			bars, longest = append(bars, m), max(longest, m.Value)
		}
	}
	if len(bars) == 0 {
		return nil
	}
	var body bytes.Buffer
	y := chartTop
	for i, bar := range bars {
		if i == 0 || bar.Case != bars[i-1].Case {
			y += groupGap
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end" font-size="13">%s</text>`+"\n", barsLeft-10, y+barHeight-2, html.EscapeString(bar.Case))
		}
		colour, named := colours[bar.Contender]
		if !named {
			colour = "#bbb"
		}
		width := bar.Value / longest * barsWidth
		fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d">%.2f %s</text>`+"\n",
			barsLeft, y, width, barHeight-2, colour, barsLeft+width+5, y+barHeight-3, bar.Value, html.EscapeString(bar.Contender))
		y += barHeight
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">
<rect width="100%%" height="100%%" fill="white"/>
<text x="16" y="22" font-size="15">Reads a second, as a multiple of the apiserver's own cache</text>
<text x="16" y="40">%d pods, Kubernetes %s, %d cores shared with the clients</text>
%s</svg>
`, chartWidth, y+groupGap, r.Setting.Pods, html.EscapeString(r.Setting.Kubernetes), r.Setting.Cores, &body)
}
