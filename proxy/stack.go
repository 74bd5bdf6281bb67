package proxy

import (
	"net/http"
	"strings"
)

// withStack gives a read's new goroutine the stack that it needs, in one step and while there is little to copy.
// Growing by doubling on the way down costs a tenth of a cached get's CPU. A watch would keep the stack for too long.
func withStack(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && !strings.Contains(r.RequestURI, "watch") {
			growStack(0)
		}
		next.ServeHTTP(w, r)
	}
}

//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}
