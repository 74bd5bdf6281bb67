package guard

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// openRequests are the admissions that have not been closed, spread over shards so that requests seldom share a lock.
type openRequests struct{ shards [32]shard }

type shard struct {
	mu         sync.Mutex
	admissions map[*Admission]struct{}
}

func (o *openRequests) add(a *Admission) {
	a.shard = &o.shards[rand.N(len(o.shards))] //nolint:gosec // Any shard will do.
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	if a.shard.admissions == nil {
		a.shard.admissions = map[*Admission]struct{}{}
	}
	a.shard.admissions[a] = struct{}{}
}

func (s *shard) remove(a *Admission) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.admissions, a)
}

// all holds no lock while it yields.
func (o *openRequests) all() iter.Seq[*Admission] {
	return func(yield func(*Admission) bool) {
		var some []*Admission
		for i := range o.shards {
			s := &o.shards[i]
			s.mu.Lock()
			some = slices.AppendSeq(some[:0], maps.Keys(s.admissions))
			s.mu.Unlock()
			for _, a := range some {
				if !yield(a) {
					return
				}
			}
		}
	}
}

func (o *openRequests) uses() map[ledger.Resource]rules.Use {
	uses := map[ledger.Resource]rules.Use{}
	for a := range o.all() {
		use := rules.Requested
		if a.request.Verb == rules.Watch && a.ref.Namespace == "" && a.ref.Name == "" {
			use = rules.Watched
		} else if a.request.Verb == rules.Watch {
			use = rules.WatchedInPart
		}
		uses[a.ref.Resource] = max(uses[a.ref.Resource], use)
	}
	return uses
}
