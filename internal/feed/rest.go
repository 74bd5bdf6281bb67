package feed

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
)

// A resource that twins cover rests: its rounds are left out. Three things stand in for them.
//
//   - A twin finds an event that the feeds' apiserver lacks, unless it has reached the same apiserver or is silent.
//   - Samples find an apiserver that lags as a whole, and come to each of its resources within Options.Rest.
//   - A short watch of one resting resource at a time finds an apiserver that has restarted.
const (
	sampleInterval = 2 * time.Second
	// sampleTimeout is for one probe of a sample. A healthy quorum list takes 100 ms, and being wrong only costs rounds.
	sampleTimeout = 500 * time.Millisecond
	// samplePause follows a sample that failed. Before Kubernetes 1.31 most do, so little rests.
	samplePause = 2 * ProbeInterval
	// maxSampled is how many resources one sample probes. A link keeps eight streams free.
	maxSampled = 4
	// keptSamples reach back over the 5 s by which a bookmark can trail storage, where etcd notifies progress.
	keptSamples = 5
)

// mayRest reports whether the round that is due can be left out.
func (g *group) mayRest(sets []feedSet) bool {
	t := g.tracker
	t.mu.Lock()
	written := g.written
	t.mu.Unlock()
	if len(sets) == 0 {
		return true
	} else if !g.covered.Load() || t.lately(g.lagged) || t.restarted() || g.behindTwins(sets) || anyNeeds(sets, written) {
		return false
	}
	return !slices.ContainsFunc(sets, func(c feedSet) bool {
		at := cmp.Or((*t.sampled.Load())[c.place()], &sampled{})
		current := max(time.Duration(g.probed.Load()), at.resources[g].latest())
		return !at.current || current == 0 || t.now()-current >= t.Rest || slices.ContainsFunc(c, member.overdue)
	})
}

func (g *group) wakeIfResting() {
	if g.resting.Load() {
		signal(g.hurry)
	}
}

// lookForRestart asks whether the other apiservers have the history that one resting feed would need to move. Anything
// but a yes starts a round.
func (t *Tracker) lookForRestart() {
	resting := slices.DeleteFunc(t.allGroups(), func(g *group) bool { return !g.resting.Load() || !g.covered.Load() })
	if len(resting) == 0 {
		return
	}
	g := slices.MinFunc(resting, func(a, b *group) int { return cmp.Compare(a.lookedForRestart, b.lookedForRestart) })
	g.lookedForRestart = t.now()
	sets := g.sets()
	if len(sets) == 0 {
		return
	}
	last := slices.Concat(sets...).last()
	var looks sync.WaitGroup
	for _, link := range last.prober().links() {
		if g.mayMoveTo(link.Upstream(), sets) {
			looks.Go(func() {
				if seen, err := last.prober().shortWatch(peer{link: link}, last.settled()); seen.expired || err != nil {
					signal(g.hurry)
				}
			})
		}
	}
	looks.Wait()
}

// A sampled is what samples have shown of a place. Once the tracker has stored it, it does not change.
type sampled struct {
	// current is set if the latest sample passed. Otherwise there is no other before retry.
	current bool
	retry   time.Duration
	// stored has storage's revision at the latest samples, oldest first.
	stored    []storedAt
	resources map[*group]currentAt
}

type storedAt struct {
	revision consistency.Revision
	time     time.Duration
}

// currentAt holds the latest times at which a watch cache is known to have had all that storage had: by a sample of
// it, and by a bookmark or an event that its feeds were sent.
type currentAt struct{ sampled, heard time.Duration }

func (c currentAt) latest() time.Duration { return max(c.sampled, c.heard) }

// placesToSample returns the feeds that twins cover, or none if their samples would cost more than the rounds that these
// save. Those of one place cost about as much as the rounds of four resources.
func (t *Tracker) placesToSample() map[place][]feedSet {
	covered := slices.DeleteFunc(t.allGroups(), func(g *group) bool { return !g.covered.Load() })
	places := map[place][]feedSet{}
	for _, g := range covered {
		for _, c := range g.sets() {
			at := c.place()
			places[at] = append(places[at], c)
		}
	}
	affordable := len(covered) / 4
	if t.pool.Shared() {
		affordable = max(affordable, 2) // Where twins may share the feeds' apiserver, samples also find lag sooner.
	}
	if len(places) > affordable || t.Rest <= ProbeInterval {
		return nil
	}
	return places
}

func (t *Tracker) sample() {
	before, after := *t.sampled.Load(), map[place]*sampled{}
	var samples sync.WaitGroup
	for at, sets := range t.placesToSample() {
		s := *cmp.Or(before[at], &sampled{})
		earlier := s.resources
		s.resources, after[at] = map[*group]currentAt{}, &s
		for _, c := range sets {
			s.resources[c.group()] = earlier[c.group()]
		}
		if t.now() >= s.retry {
			samples.Go(func() { s.renew(t, sets) })
		}
	}
	samples.Wait()
	t.sampled.Store(&after)
}

// renew probes the resources whose turn it is. If one of them is behind, so may all the others be.
func (s *sampled) renew(t *Tracker, sets []feedSet) {
	chosen, began := s.choose(t, sets), t.now()
	revisions := make([]consistency.Revision, len(chosen))
	var probes sync.WaitGroup
	for i, c := range chosen {
		probes.Go(func() { revisions[i] = c.catchUp() })
	}
	probes.Wait()
	if s.current = len(chosen) > 0 && !slices.Contains(revisions, 0); !s.current {
		s.stored, s.retry = nil, t.now()+samplePause
		for _, c := range sets {
			c.group().wakeIfResting()
		}
		return
	}
	for _, c := range chosen {
		s.resources[c.group()] = currentAt{began, s.resources[c.group()].heard}
	}
	s.stored = append(slices.Clone(s.stored[max(len(s.stored)+1-keptSamples, 0):]), storedAt{slices.Max(revisions), began})
	for _, c := range sets {
		known := s.resources[c.group()]
		known.heard = max(known.heard, s.whenAt(c.heard()))
		s.resources[c.group()] = known
	}
}

// whenAt returns the latest time at which storage was seen not to be past a revision, or 0. A revision that storage has
// not been seen to reach says nothing: it may be of another etcd.
func (s *sampled) whenAt(revision consistency.Revision) (at time.Duration) {
	for _, stored := range s.stored {
		if stored.revision <= revision && revision <= s.stored[len(s.stored)-1].revision {
			at = stored.time
		}
	}
	return at
}

// choose returns the sets that were shown current longest ago: one, or as many as it takes to come round in time to all
// that no bookmark speaks for.
func (s *sampled) choose(t *Tracker, sets []feedSet) []feedSet {
	sets = slices.DeleteFunc(slices.Clone(sets), func(c feedSet) bool {
		_, lends := c.lender()
		return !lends
	})
	slices.SortFunc(sets, func(a, b feedSet) int {
		return cmp.Compare(s.resources[a.group()].latest(), s.resources[b.group()].latest())
	})
	cycle, unheard := t.Rest-ProbeInterval, 0
	for _, c := range sets {
		if heard := s.resources[c.group()].heard; heard == 0 || t.now()-heard > cycle {
			unheard++
		}
	}
	return sets[:min(1+int(time.Duration(unheard)*sampleInterval/cycle), maxSampled, len(sets))]
}

// catchUp returns storage's revision if the set's watch cache has reached it, or 0.
func (c feedSet) catchUp() consistency.Revision {
	m, ok := c.lender()
	if !ok {
		return 0
	}
	p := m.prober()
	have, stored, err := p.bringUp(m.stream.Link)
	if p.noteWait(err); errors.Is(err, errRefused) {
		_, _ = c.refresh(0) // This rules the lender out.
	}
	if err != nil || have < stored {
		return 0
	}
	c.clear(have)
	return stored
}
