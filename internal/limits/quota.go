package limits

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

func shareOf(total int64) int64 { return total / 2 }

// take reports whether the holder got the amount, which it must then give back.
func (q *quota) take(holder string, amount int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used+amount > q.total || q.held[holder]+amount > shareOf(q.total) {
		return false
	}
	q.used += amount
	q.held[holder] += amount
	return true
}

// add takes an amount that cannot be refused, or gives back one that is negative.
func (q *quota) add(holder string, amount int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used += amount
	if q.held[holder] += amount; q.held[holder] == 0 {
		delete(q.held, holder)
	}
}
