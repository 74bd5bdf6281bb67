package server

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

// startingStack returns the size with which Go starts a goroutine, once those just begun have parked.
func startingStack() uint64 {
	time.Sleep(100 * time.Millisecond)
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/stack/starting-size:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestAHeldStackEnlargesNewOnesOnlyWhileGoroutinesAreFew(t *testing.T) {
	done := t.Context().Done()
	park := func(goroutines int) {
		for range goroutines {
			go func() { <-done }()
		}
	}
	park(40)
	usual := startingStack()
	go holdStack(done, 0)
	if got := startingStack(); got <= usual || got > 8<<10 {
		t.Errorf("among 40 goroutines a new one gets %d bytes, want above %d and at most 8 KiB", got, usual)
	}
	park(10_000)
	if got := startingStack(); got > usual {
		t.Errorf("among 10,000 goroutines a new one gets %d bytes, want the usual %d", got, usual)
	}
}
