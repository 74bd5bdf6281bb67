package bubble_test

import (
	"sync"
	"testing"
	"time"

	"github.com/pawl-proxy/pawl/test/bubble"
)

// Under synctest.Test, with the race detector and two processors, this crashes.
func TestTimersThatAreDueFireFromManyGoroutines(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		began := time.Now()
		var workers sync.WaitGroup
		for range 8 {
			workers.Go(func() {
				for range 5000 {
					fired := make(chan struct{})
					time.AfterFunc(0, func() { close(fired) })
					<-fired
				}
			})
		}
		workers.Wait()
		if passed := time.Since(began); passed != 0 {
			t.Errorf("%v passed on the bubble's clock, want none", passed)
		}
	})
}
