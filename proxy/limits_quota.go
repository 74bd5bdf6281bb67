package proxy

import "sync"

// A quota is an amount of something that holders share. Nobody gets more than half, so one cannot starve the others.
// It refuses and never queues: a queue would be one more thing to bound.
type quota struct {
	total int64

	mu   sync.Mutex
	used int64
	held map[string]int64 // only holders that have some
}

func newQuota(total int64) *quota { return &quota{total: total, held: map[string]int64{}} }

func (q *quota) share() int64 { return q.total / 2 }

// take reports whether the holder got the amount, which it must then give back.
func (q *quota) take(holder string, amount int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used+amount > q.total || q.held[holder]+amount > q.share() {
		return false
	}
	q.add(holder, amount)
	return true
}

// overdraw takes an amount that cannot be refused.
func (q *quota) overdraw(holder string, amount int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(holder, amount)
}

func (q *quota) giveBack(holder string, amount int64) { q.overdraw(holder, -amount) }

func (q *quota) add(holder string, amount int64) {
	q.used += amount
	if q.held[holder] += amount; q.held[holder] == 0 {
		delete(q.held, holder)
	}
}
