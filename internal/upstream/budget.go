package upstream

import (
	"sync"
	"time"
)

const (
	// Each read earns readShare of a request. That is part of the tenth that hedges, scouts and retries may add, and
	// leaves the rest for what a budget has saved and for its trickle.
	readShare = 1.0 / 50
	// tricklePerSecond lets a read find a way round a bad apiserver when no other read comes to earn it one.
	tricklePerSecond = 1
	// What a budget can save. Leases, reviews and checks have their own, which no crowd of lists can use up.
	ordinarySavings, urgentSavings = 60, 30
)

// A budget pays for the requests that pawl sends beyond one for each read. It is paid back for those that help, so
// they are free round one bad apiserver, and soon stop when the control plane is slow or failing for everyone.
type budget struct {
	most float64

	mu      sync.Mutex
	left    float64
	counted time.Time // up to when the trickle is in left
}

func newBudget(most float64) *budget { return &budget{most: most, left: most, counted: time.Now()} }

func (b *budget) earn(requests float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left = min(b.most, b.left+requests)
}

// spend takes some requests, if that leaves so many more.
func (b *budget) spend(requests, leaving float64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.left, b.counted = min(b.most, b.left+tricklePerSecond*now.Sub(b.counted).Seconds()), now
	if b.left < requests+leaving {
		return false
	}
	b.left -= requests
	return true
}

func (p *Pool) budgetOf(req *Request) *budget {
	if req.Urgent {
		return p.urgent
	}
	return p.ordinary
}
