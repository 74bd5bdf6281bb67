package guard

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
	"github.com/pawl-proxy/pawl/internal/upstream"
)

const (
	// rememberedIncidents is how many of a domain's incidents an upstream is tested against.
	rememberedIncidents = 3
	maxWitnesses        = 256
	witnessStride       = 6
	maxWitnessStrides   = 6
)

// A lostHistory is the objects by which an upstream shows that it holds what one incident lost.
type lostHistory struct {
	witnesses []ledger.Loss
	// revisions are the last that the lost objects had, without a session.
	revisions map[position]bool
	// diverged is set if both histories went on, so that their revisions say nothing of each other.
	diverged bool
	// returned is set if it is no longer lost, so that storage may show it.
	returned bool
	// collection is a resource of the domain, for when no witness is left.
	collection ledger.Ref
}

// historyOf returns a domain's latest lost histories, newest first.
func historyOf(incidents []ledger.Incident, domain string) (history []lostHistory) {
	for _, incident := range slices.Backward(incidents) {
		if incident.Domain == domain && len(history) < rememberedIncidents {
			collection := incident.Evidence.Object
			collection.Name = ""
			revisions := map[position]bool{}
			for _, loss := range incident.Lost {
				revisions[position{resource: loss.Object.Resource, revision: loss.Recorded.Revision}] = true
			}
			history = append(history, lostHistory{
				witnesses: witnessesOf(incident), revisions: revisions, collection: collection,
				diverged: incident.Evidence.Kind == consistency.StorageDiverged, returned: incident.Returned,
			})
		}
	}
	return history
}

// witnessesOf takes from each resource in turn, because each has a watch cache of its own.
func witnessesOf(incident ledger.Incident) (witnesses []ledger.Loss) {
	losses := incident.Lost
	if e := incident.Evidence; e.Object.Name != "" && !slices.ContainsFunc(losses, func(l ledger.Loss) bool { return l.Object == e.Object }) {
		losses = append([]ledger.Loss{{Object: e.Object, Recorded: e.Recorded, Found: e.Found}}, losses...)
	}
	turn, taken := map[ledger.Key]int{}, map[ledger.Resource]int{}
	for _, loss := range losses {
		turn[loss.Object.Key] = taken[loss.Object.Resource]
		taken[loss.Object.Resource]++
	}
	witnesses = slices.DeleteFunc(slices.Clone(losses), func(l ledger.Loss) bool { return l.Unserved })
	slices.SortStableFunc(witnesses, func(a, b ledger.Loss) int { return turn[a.Object.Key] - turn[b.Object.Key] })
	return slices.Clone(witnesses[:min(len(witnesses), maxWitnesses)])
}

// A verdict is what a test says of an upstream. A higher one outweighs a lower.
type verdict int

const (
	// untested means that no credential at hand may read a witness.
	untested verdict = iota
	// inconclusive means that the witnesses have been overwritten.
	inconclusive
	clean
	// poisoned means that its watch cache holds the lost history.
	poisoned
	// diverged means that its storage does.
	diverged
)

// hear judges what an apiserver's watch cache, and then its storage, show of a lost object.
func hear(loss ledger.Loss, cached, stored consistency.Sighting) verdict {
	asSurveyed := stored == loss.Found
	switch {
	case consistency.JudgeGet(cached, stored) != "",
		cached.Exists() && cached.UID == loss.Recorded.UID && cached.UID != loss.Found.UID && cached.UID != stored.UID,
		asSurveyed && cached != stored && (cached == loss.Recorded || !cached.Exists()):
		return poisoned
	case asSurveyed && cached == stored:
		return clean
	default:
		return inconclusive
	}
}

// mayHoldLost reports whether storage shows an object as the lost history could have it, and not as the survey found it.
func mayHoldLost(loss ledger.Loss, stored consistency.Sighting) bool {
	return stored != loss.Found && (!stored.Exists() || stored.UID == loss.Recorded.UID && stored.Revision >= loss.Recorded.Revision)
}

// contradicts reports whether a second apiserver's storage is on the surveyed side, where a first one mayHoldLost.
func contradicts(loss ledger.Loss, first, second consistency.Sighting) bool {
	vanished := consistency.JudgeReturn(loss.Recorded, loss.Found, first) != ""
	return second == loss.Found || consistency.JudgeGet(first, second) != "" || vanished && second.UID != first.UID
}

// A trial tests one apiserver against a domain's lost histories.
type trial struct {
	reader
	d *domain
	// compared is set once revisions have been compared, which need not be repeated while rights are awaited.
	compared bool

	mu      sync.Mutex
	verdict verdict
	link    *upstream.Link // that answered
}

func (t *trial) vote(v verdict, link *upstream.Link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v > t.verdict {
		t.verdict, t.link = v, link
	}
}

func (t *trial) run(ctx context.Context, history []lostHistory) error {
	var latest verdict
	for age, lost := range history {
		t.verdict = untested
		if err := t.hearAll(ctx, lost, age == 0 && !lost.returned); err != nil || t.verdict >= poisoned {
			return err
		}
		if age > 0 {
			continue
		}
		if t.verdict != clean && !t.compared && !lost.diverged {
			t.compareRevisions(ctx, lost.collection)
		}
		if t.compared && len(lost.witnesses) == 0 {
			t.vote(inconclusive, nil)
		}
		if latest = t.verdict; latest == poisoned {
			return nil
		}
	}
	// An apiserver that was restarted after an earlier incident may still hold what the latest lost.
	t.verdict = latest
	return nil
}

func (t *trial) hearAll(ctx context.Context, lost lostHistory, withStorage bool) error {
	var within []ledger.Loss
	t.g.locked(func() {
		reach := reach{reader: t.reader, verb: "get"}
		for _, loss := range lost.witnesses {
			if namespaces := reach.namespaces(loss.Object.Resource); namespaces[""] || namespaces[loss.Object.Namespace] || t.g.isSentinel(loss.Object.Key) {
				within = append(within, loss)
			}
		}
	})
	for stride := range slices.Chunk(within[:min(len(within), witnessStride*maxWitnessStrides)], witnessStride) {
		group, ctx := errgroup.WithContext(ctx)
		for _, loss := range stride {
			group.Go(func() error { return unlessSkipped(t.hearOne(ctx, loss, withStorage)) })
		}
		if err := group.Wait(); err != nil || t.verdict >= clean {
			return err
		}
	}
	return nil
}

func (t *trial) hearOne(ctx context.Context, loss ledger.Loss, withStorage bool) error {
	var cached, stored reply
	err := t.try(ctx, "get", loss.Object, func(l line) (err error) {
		if cached, err = l.get(ctx, loss.Object, fromCache); err == nil {
			stored, err = l.get(ctx, loss.Object, quorum)
		}
		return err
	})
	if err != nil || stored.unserved || cached.unserved {
		return err
	}
	t.vote(hear(loss, cached.Sighting, stored.Sighting), stored.link)
	if withStorage && mayHoldLost(loss, stored.Sighting) {
		return t.compareStorage(ctx, loss, stored)
	}
	return nil
}

// compareStorage asks the other apiservers about an object that this one's storage may have from the lost history.
func (t *trial) compareStorage(ctx context.Context, loss ledger.Loss, stored reply) error {
	answered := false
	for _, other := range t.others() {
		ctx, cancel := context.WithTimeout(ctx, listPatience)
		got, err := other.get(ctx, loss.Object)
		cancel()
		if err == nil && !got.unserved && contradicts(loss, stored.Sighting, got.Sighting) {
			t.vote(diverged, stored.link)
			return nil
		}
		answered = answered || err == nil
	}
	evidence := consistency.JudgeReturn(loss.Recorded, loss.Found, stored.Sighting)
	if evidence != "" && !answered {
		t.vote(diverged, stored.link)
		return nil
	}
	// If all who answer have the lost history, storage has changed sides.
	return proved(evidence, loss.Object, loss.Found, stored)
}

func (t *trial) others() (others []reader) {
	for _, at := range t.g.peers(t.d, nil) {
		if at != t.at {
			others = append(others, reader{g: t.g, at: at})
		}
	}
	return others
}

// compareRevisions looks for a watch cache that is ahead of storage, which shows until new writes overtake it.
func (t *trial) compareRevisions(ctx context.Context, collection ledger.Ref) {
	collections := []ledger.Ref{collection}
	if t.d == t.g.core {
		// Apiservers renew their own Leases there, so that cache was moving until the rollback.
		collections = append(collections, ledger.Ref{Key: ledger.Key{Resource: leases, Namespace: kubeSystem.Name}, Version: "v1"})
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	var lists sync.WaitGroup
	defer lists.Wait()
	for _, ref := range collections {
		cached, err := t.list(ctx, ref, fromCache)
		t.compared = t.compared || err == nil
		if err != nil || cached.listed <= t.g.reached(t.d, ref.Resource) {
			continue
		}
		// From 1.31 a quorum list comes from the same cache, and only another apiserver knows better.
		for _, r := range append(slices.DeleteFunc(t.others(), t.isDiverged), t.reader) {
			lists.Go(func() {
				if consistency.JudgeList(cached.listed, r.revisionOf(ctx, ref)) != "" {
					t.vote(poisoned, cached.link)
				}
			})
		}
	}
}

func (t *trial) isDiverged(other reader) bool {
	t.g.mu.Lock()
	defer t.g.mu.Unlock()
	known := t.g.standings[standingKey{other.at, t.d}]
	return known != nil && known.verdict == diverged
}

// reached returns a revision that the present history of a resource is known to have reached.
func (g *Guard) reached(d *domain, name ledger.Resource) consistency.Revision {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r := g.records.resources[name]; r != nil && d.open == 0 {
		return r.Revision
	}
	return 0
}
