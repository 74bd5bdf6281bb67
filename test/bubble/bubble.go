// Package bubble runs tests in a synctest bubble without crashing the race detector.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var turn sync.Mutex

// Test is synctest.Test on one processor.
//
// Go 1.26 fires a bubble's timer that is already due on the thread that set it, under a race context that the whole bubble
// shares. Two threads that do so at once corrupt that context, and the process dies (go.dev/issue/78156). The detector
// goes by the order of events, so it still finds races on one processor.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	turn.Lock()
	defer turn.Unlock()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test) //nolint:forbidigo // The one place.
}
