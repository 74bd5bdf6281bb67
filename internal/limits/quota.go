package limits

import "sync"

// A quota is an amount of something that holders share. Nobody gets all of it, so one cannot starve the others.
// It refuses and never queues: a queue would be one more thing to bound.
type quota struct {
	total int64

	mu   sync.Mutex
	used int64
	held map[string]int64 // only holders that have some
}

func newQuota(total int64) *quota { return &quota{total: total, held: map[string]int64{}} }

func shareOf(total int64) int64 { return total / 2 }

// take reports whether the holder got the amount, which it must then give back. A holder may have half of the total.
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

// A fraction is one part in so many.
type fraction int64

// Uploads stop first, so that they leave their client room for small requests. A client that can open nothing more can
// still be sent a large answer on what it has open.
const (
	toUpload fraction = 3
	toEnter  fraction = 4
	toGrow   fraction = 8
)

// takeLeaving is take for a holder that may have what the others have left, less a fraction. So a lone client can use
// most of the total, and still there is some for the next, and for the one after.
func (q *quota) takeLeaving(holder string, amount int64, leaving fraction) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.held[holder]
	if left := q.total - (q.used - held); held+amount > left-left/int64(leaving) {
		return false
	}
	q.used += amount
	q.held[holder] = held + amount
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
