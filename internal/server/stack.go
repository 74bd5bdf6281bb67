package server

import (
	"net/http"
	"strings"
)

// Go grows a stack by copying it, and with it every frame. That is a tenth of a get's CPU, which these two avoid.

// growStackFor gives a read the stack that it needs in one step, while there is little to copy. A watch would keep it for
// too long.
func growStackFor(r *http.Request) {
	if r.Method == http.MethodGet && !strings.Contains(r.RequestURI, "watch") {
		growStack(0)
	}
}

//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}

// holdStack is for the goroutines that net/http starts for each request and each write. Go starts a goroutine with the
// average stack of those that exist, and in a pawl with few clients most are shallow loops. One deep one lifts that
// average from 2 KiB to 4 or 8. Among thousands, where memory counts, it makes no difference.
//
//go:noinline
func holdStack(done <-chan struct{}, i int) byte {
	var frame [120 << 10]byte
	<-done
	return frame[i]
}
