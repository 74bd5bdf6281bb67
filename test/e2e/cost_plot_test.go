package e2e

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pawl-proxy/pawl/test/binaries"
)

// A line is the load of pawls that have the same flags.
type line struct {
	name   string
	flags  []string
	points []point
}

type point struct {
	resources int
	perSecond float64
}

// writeLoadPlot draws two lines, whose last points are their highest and furthest.
func writeLoadPlot(tb testing.TB, lines []line) {
	const left, bottom, width, height = 50, 290, 440, 230
	var furthest, highest float64
	for _, l := range lines {
		last := l.points[len(l.points)-1]
		furthest, highest = math.Max(furthest, float64(last.resources)), math.Max(highest, last.perSecond)
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="660" height="335" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="16" y="22" font-size="15">pawl's own requests a second, for one idle operator behind one address</text>
<path d="M%d %dv%dh%d" fill="none" stroke="#555"/>
<text x="%d" y="%d" text-anchor="middle">watched resources</text>
`, left, bottom-height, height, width, left+width/2, bottom+36)
	for i, l := range lines {
		colour := []string{"#0b6bcb", "#888"}[i]
		var path []string
		var x, y float64
		for j, p := range l.points {
			x, y = left+float64(p.resources)/furthest*width, bottom-p.perSecond/highest*height
			path = append(path, fmt.Sprintf("%.1f,%.1f", x, y))
			if i == 0 {
				fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle">%d</text>`+"\n", x, bottom+16, p.resources)
			}
			if j > 0 {
				fmt.Fprintf(&svg, `<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/><text x="%.1f" y="%.1f" fill="%s" text-anchor="%s">%.1f</text>`+"\n",
					x, y, colour, x+float64(4-8*i), y-6, colour, []string{"start", "end"}[i], p.perSecond)
			}
		}
		fmt.Fprintf(&svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/><text x="%.1f" y="%.1f" fill="%s">%s</text>`+"\n",
			strings.Join(path, " "), colour, x+34, y+4, colour, l.name)
	}
	root, err := binaries.ModuleRoot(tb.Context())
	must(tb, err)
	dir := filepath.Join(root, "bin", "bench")
	must(tb, os.MkdirAll(dir, 0o750))
	must(tb, os.WriteFile(filepath.Join(dir, "load.svg"), append(svg.Bytes(), "</svg>\n"...), 0o600))
}
