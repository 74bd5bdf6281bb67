package feed

import (
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/wire"
)

// maxAtRevision bounds the events remembered at one revision. Past it the feed cannot resume.
const maxAtRevision = 1 << 17

// A position is a place in a resource's history: a revision, and the events
// delivered at it. Several events can share a revision, so resuming after the
// revision of the last event could lose the rest.
type position struct {
	revision consistency.Revision
	// delivered is empty when everything up to revision is known to be delivered.
	delivered []eventKey
	// replay counts the events that a resumed stream will send again.
	replay map[eventKey]int
	// lost is set once the stream has shown an event that cannot be placed.
	lost bool
}

type eventKey struct {
	change          watch.EventType
	namespace, name string
}

// advance moves past an event, and reports whether it is new.
func (p *position) advance(event wire.Event) bool {
	revision, ordered := consistency.ParseRevision(event.Meta.ResourceVersion)
	key := eventKey{event.Type, event.Meta.Namespace, event.Meta.Name}
	switch {
	case event.Type == watch.Bookmark && ordered:
		p.skipTo(revision)
		return revision == p.revision
	case !ordered, revision < p.revision, revision == p.revision && len(p.delivered) == maxAtRevision:
		p.lost = true
		return true
	case revision == p.revision && p.replay[key] > 0:
		p.replay[key]--
		return false
	default:
		p.skipTo(revision)
		p.delivered = append(p.delivered, key)
		return true
	}
}

// skipTo records that nothing up to a later revision remains to be delivered.
func (p *position) skipTo(revision consistency.Revision) {
	if revision > p.revision {
		p.revision, p.delivered, p.replay = revision, p.delivered[:0], nil
	}
}

// whole returns the last revision that is known to be wholly delivered.
func (p *position) whole() consistency.Revision {
	// A watch from 0 would open with the current state.
	if len(p.delivered) == 0 || p.revision <= 1 {
		return p.revision
	}
	return p.revision - 1
}

// resume returns the revision from which a new stream must start, and expects
// that stream to repeat what was delivered after it.
func (p *position) resume() consistency.Revision {
	p.replay = map[eventKey]int{}
	for _, key := range p.delivered {
		p.replay[key]++
	}
	return p.whole()
}

// fork returns a copy for another stream, as far on as it can safely be. Nothing up to vouched remains to be delivered.
func (p *position) fork(vouched consistency.Revision) *position {
	fork := &position{revision: p.revision, delivered: slices.Clone(p.delivered)}
	fork.skipTo(vouched)
	fork.complete()
	return fork
}

// complete takes the current revision to be wholly delivered, and reports
// whether that is both safe and news. An apiserver that started at this
// revision has no history from the one before. Only deletions share a revision
// in etcd: an apiserver writes one object at a time.
func (p *position) complete() bool {
	if len(p.delivered) != 1 || p.delivered[0].change == watch.Deleted {
		return false
	}
	p.delivered = p.delivered[:0]
	return true
}
