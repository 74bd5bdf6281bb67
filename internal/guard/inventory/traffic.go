package inventory

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// Traffic is what a domain's requests tell of themselves, without a lock.
type Traffic struct {
	highest atomic.Uint64
	used    atomic.Bool
}

// Show records a revision that a client is given, from whatever upstream.
func (t *Traffic) Show(revision consistency.Revision) {
	for seen := t.highest.Load(); uint64(revision) > seen && !t.highest.CompareAndSwap(seen, uint64(revision)); {
		seen = t.highest.Load()
	}
}

// Highest returns the highest revision that was shown.
func (t *Traffic) Highest() consistency.Revision { return consistency.Revision(t.highest.Load()) }

// Use records a request.
func (t *Traffic) Use() { t.used.Store(true) }

// TakeUse reports whether there has been a request since the last call.
func (t *Traffic) TakeUse() bool { return t.used.Swap(false) }

// A Held is a revision that a session has, and may ask to watch from.
type Held struct {
	Session  string
	Resource ledger.Resource
	Revision consistency.Revision
	// Epoch and Conn, where they are set, tell apart the same number in two histories.
	Epoch, Conn uint64
}

const (
	heldShards = 16
	// halfShard is half the size of a shard. Forgetting a revision costs its client a list.
	halfShard = 1 << 15 / heldShards
)

// heldSeed is random, so a client cannot choose two values with one hash. By chance that is one lookup in 2^48.
var heldSeed = maphash.MakeSeed()

// A HeldSet keeps about the latest 30,000 to 65,000 values. Every list and watch adds one that may be needed however long
// after, so it keeps only their hashes. The zero value is empty.
type HeldSet struct{ shards [heldShards]heldShard }

type heldShard struct {
	mu         sync.Mutex
	young, old map[ledger.Resource]map[uint64]struct{}
	added      int // to young
}

// Has reports whether a value is in the set.
func (s *HeldSet) Has(held Held) bool {
	hash := maphash.Comparable(heldSeed, held)
	shard := &s.shards[hash%heldShards]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	_, young := shard.young[held.Resource][hash]
	_, old := shard.old[held.Resource][hash]
	return young || old
}

// Add adds a value.
func (s *HeldSet) Add(held Held) { s.add(held.Resource, maphash.Comparable(heldSeed, held)) }

func (s *HeldSet) add(resource ledger.Resource, hash uint64) {
	shard := &s.shards[hash%heldShards]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if _, ok := shard.young[resource][hash]; ok {
		return
	}
	if shard.young == nil || shard.added >= halfShard {
		shard.young, shard.old, shard.added = map[ledger.Resource]map[uint64]struct{}{}, shard.young, 0
	}
	if shard.young[resource] == nil {
		shard.young[resource] = map[uint64]struct{}{}
	}
	shard.young[resource][hash] = struct{}{}
	shard.added++
}

// Move moves the values of some resources to another set.
func (s *HeldSet) Move(match func(ledger.Resource) bool, to *HeldSet) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.mu.Lock()
		for _, half := range []map[ledger.Resource]map[uint64]struct{}{shard.old, shard.young} {
			for resource, hashes := range half {
				if !match(resource) {
					continue
				}
				delete(half, resource)
				for hash := range hashes {
					to.add(resource, hash)
				}
			}
		}
		shard.mu.Unlock()
	}
}
