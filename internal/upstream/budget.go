package upstream

import (
	"sync"
	"time"
)

const (
	hedgeBurst      = 100
	hedgesPerSecond = 5
)

// A hedgeBudget pays for hedges, and is paid back for those that help. So
// hedging is free round one bad upstream, and soon stops when the control plane
// is slow for everyone. The zero value is full.
type hedgeBudget struct {
	mu      sync.Mutex
	spent   float64
	updated time.Time
}

// spend reports whether there was enough left for one hedge.
func (b *hedgeBudget) spend() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.spent = max(b.spent-now.Sub(b.updated).Seconds()*hedgesPerSecond, 0)
	b.updated = now
	if b.spent+1 > hedgeBurst {
		return false
	}
	b.spent++
	return true
}

func (b *hedgeBudget) refund(hedges int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(b.spent-float64(hedges), 0)
}
