package guard

import (
	"iter"
	"sync"

	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// openRequests are the admissions that have not been closed. Two requests seldom share a lock in a sync.Map.
type openRequests struct{ sync.Map }

func (o *openRequests) all() iter.Seq[*Admission] {
	return func(yield func(*Admission) bool) {
		o.Range(func(a, _ any) bool { return yield(a.(*Admission)) })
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
