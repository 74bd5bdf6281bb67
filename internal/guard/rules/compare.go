package rules

import (
	"errors"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// A test reads up to maxSteps times samplesPerStep lost objects of each history.
	samplesPerStep, maxSteps = 6, 6
	maxTelling               = 16
)

// A poisonTest compares one apiserver with a domain's lost histories.
type poisonTest struct {
	*Job
	m     *Machine
	d     *domain
	s     *apiserver
	begun time.Time
	// compared is set once revisions have been compared, which need not be repeated while rights are awaited.
	compared bool

	found Condition
	link  Link // that showed it
	// sure is set once an object that exists has shown Clean. One that is absent may have been created and deleted again,
	// which a poisoned cache follows.
	sure bool
	// seen spares the reads of an object that several incidents have lost.
	seen map[ledger.Ref]sample
	// silent are the others that have given no answer. Requests wait for the test, so they are not asked again.
	silent []Target
}

type sample struct{ cached, stored Answer }

// testForPoison adds a test to a job, unless the apiserver's condition is current for the link, which may be nil.
func (m *Machine) testForPoison(j *Job, d *domain, at Target, link Link) {
	s, generation := d.apiserver(at), m.gates.Generation
	if m.current(d, s, link) {
		return
	}
	t := &poisonTest{m: m, d: d, s: s, begun: m.now, seen: map[ledger.Ref]sample{}, compared: s.condition == Untested && s.compared.After(d.retest)}
	j.child(time.Time{}, t.run, func(err error) {
		if found, ok := errors.AsType[*evidence](err); !ok {
			j.fail(err)
		} else if d.Since <= generation {
			m.changedSides(d, found, t.begun)
		}
		if t.found == Inconclusive && j.root.as.Callers {
			t.found = Untested // What only pawl may read may yet tell.
		}
		if !j.over {
			m.conclude(t)
		}
	})
}

// changedSides handles storage that has the lost history again. Behind the fence that is a repair. After the
// acknowledgement it loses what controllers have done since, and is an incident of its own.
func (m *Machine) changedSides(d *domain, found *evidence, begun time.Time) {
	if latest := m.latest(d); d.State == Fenced && latest.Opened.Before(begun) {
		gap := "Objects listed as vanished have since come back, as they do when a newer backup is restored."
		m.Amend(ledger.Incident{Domain: latest.Domain, Epoch: latest.Epoch, Returned: true, Gaps: []string{gap}})
	}
	m.open(d, found)
}

func (t *poisonTest) run(j *Job) {
	t.Job = j
	latest, earlier := t.d.lost[0], t.d.lost[1:]
	t.compareSamples(t.readable(latest), !latest.returned, func() {
		if t.found < Clean && !t.compared && !latest.diverged {
			t.child(time.Time{}, func(j *Job) { t.compareRevisions(j, latest.collection) }, func(error) {})
		}
		t.then(func() {
			if t.compared && len(latest.samples) == 0 {
				t.find(Inconclusive, nil)
			}
			t.compareEarlier(earlier)
		})
	})
}

// compareEarlier counts only poison: an apiserver that was restarted after an earlier incident may hold what the latest lost.
func (t *poisonTest) compareEarlier(histories []lostHistory) {
	if latest := t.found; latest < Poisoned && len(histories) > 0 {
		t.found, t.sure = Untested, false
		t.compareSamples(t.readable(histories[0]), false, func() {
			if t.found < Poisoned {
				t.found = latest
			}
			t.compareEarlier(histories[1:])
		})
	}
}

func (t *poisonTest) find(condition Condition, link Link) {
	if condition > t.found {
		t.found, t.link = condition, link
	}
}

func (t *poisonTest) tells(loss ledger.Loss) bool {
	return slices.Contains(t.d.telling, loss.Object.Key)
}

// readable returns the samples that some credential may read.
func (t *poisonTest) readable(lost lostHistory) []ledger.Loss {
	rights := t.m.World.Rights(t.s.Target, Get, t.root.as)
	samples := slices.DeleteFunc(first(lost.samples, t.tells), func(loss ledger.Loss) bool {
		namespaces := rights(loss.Object.Resource)
		return !namespaces[""] && !namespaces[loss.Object.Namespace] && !t.m.AlwaysRead(loss.Object.Key)
	})
	return samples[:min(len(samples), samplesPerStep*maxSteps)]
}

// compareSamples reads a few samples at a time from the watch cache and from storage, until one tells for sure.
func (t *poisonTest) compareSamples(samples []ledger.Loss, withStorage bool, then func()) {
	if len(samples) == 0 || t.found >= Poisoned || t.sure {
		then()
		return
	}
	step := samples[:min(len(samples), samplesPerStep)]
	for _, loss := range step {
		if seen, ok := t.seen[loss.Object]; ok {
			t.compare(loss, seen.cached, seen.stored, withStorage)
			continue
		}
		t.m.getUnlessBroken(t.Job, t.d, Read{Verb: Get, Ref: loss.Object, Cached: true, At: t.s.Target}, func(cached Answer) {
			if t.got(cached) {
				t.m.getUnlessBroken(t.Job, t.d, Read{Verb: Get, Ref: loss.Object, Like: &cached}, func(stored Answer) { t.compare(loss, cached, stored, withStorage) })
			}
		})
	}
	t.then(func() { t.compareSamples(samples[len(step):], withStorage, then) })
}

func (t *poisonTest) compare(loss ledger.Loss, cached, stored Answer, withStorage bool) {
	if !t.got(stored) {
		return
	}
	t.seen[loss.Object] = sample{cached, stored}
	condition := judgeCache(loss, cached.Sighting, stored.Sighting, t.tells(loss))
	t.sure = t.sure || condition == Clean && stored.Exists()
	if t.find(condition, stored.Link); condition == Poisoned {
		t.d.tell(loss.Object.Key)
	}
	if withStorage && mayHoldLost(loss, stored.Sighting) {
		t.compareStorage(loss, stored)
	}
}

// compareStorage asks the other apiservers about an object that this one's storage may have from the lost history.
func (t *poisonTest) compareStorage(loss ledger.Loss, stored Answer) {
	var answered, contradicted bool
	t.child(time.Time{}, func(j *Job) {
		for _, at := range t.others() {
			j.read(Read{Verb: Get, Ref: loss.Object, At: at, Timeout: listPatience}, func(got Answer) {
				answered = answered || got.Outcome == Answered || got.Outcome == Unserved
				contradicted = contradicted || got.Outcome == Answered && contradicts(loss, stored.Sighting, got.Sighting)
				if got.Outcome >= Failed {
					t.silent = append(t.silent, at)
				}
			})
		}
	}, func(error) {
		if kind := consistency.JudgeReturn(loss.Recorded, loss.Found, stored.Sighting); contradicted || kind != "" && !answered {
			t.find(Diverged, stored.Link)
		} else {
			t.fail(evidenceOf(kind, loss.Object, loss.Found, stored)) // If all who answer have the lost history, storage has changed sides.
		}
	})
}

// others leaves out the zero Target, which may lead back to the apiserver under test.
func (t *poisonTest) others() []Target {
	return slices.DeleteFunc(t.m.peers(t.d, nil), func(at Target) bool { return at == t.s.Target || at == Target{} || slices.Contains(t.silent, at) })
}

// compareRevisions looks for a watch cache that is ahead of storage, which shows until new writes overtake it.
func (t *poisonTest) compareRevisions(j *Job, collection ledger.Ref) {
	collections := []ledger.Ref{collection}
	if t.d == t.m.core {
		// Apiservers renew their own Leases there, so that cache was moving until the rollback.
		collections = append(collections, ledger.Ref{Key: ledger.Key{Resource: Leases, Namespace: KubeSystem.Name}, Version: "v1"})
	}
	for _, ref := range collections {
		j.read(Read{Verb: List, Ref: ref, Cached: true, At: t.s.Target, Timeout: listPatience}, func(cached Answer) {
			t.compared = t.compared || cached.Outcome == Answered
			if cached.Listed <= t.reached(ref) {
				return
			}
			// Lists may trail (late.go). But behind the fence the heartbeat could overtake a poisoned cache meanwhile, and
			// every apiserver is about to be restarted.
			until := t.m.now
			if t.d.State != Fenced || t.m.isLate(t.d) {
				until = until.Add(lateFor)
			}
			// From 1.31 a quorum list comes from the same cache, and only another apiserver knows better.
			others := slices.DeleteFunc(t.others(), func(at Target) bool { return t.m.Condition(t.d.Name, at) == Diverged })
			for _, at := range append(others, t.s.Target) {
				t.compareRevision(j, Read{Verb: List, Ref: ref, At: at, Timeout: listPatience}, cached, until, 0)
			}
		})
	}
}

// reached returns the revision that the present history is known to have reached in a collection.
func (t *poisonTest) reached(ref ledger.Ref) consistency.Revision {
	if t.d.State == Fenced {
		return 0
	}
	return t.m.Inventory.HighWater(ref.Resource).Revision
}

// compareRevision repeats a quorum list, which has so far shown stored, for as long as it is behind the watch cache.
func (t *poisonTest) compareRevision(j *Job, list Read, cached Answer, until time.Time, stored consistency.Revision) {
	j.read(list, func(got Answer) {
		switch stored = max(stored, got.Listed); {
		case consistency.JudgeList(cached.Listed, stored) == "":
		case t.m.now.Before(until):
			list.After = latePause
			t.compareRevision(j, list, cached, until, stored)
		case stored >= t.reached(list.Ref): // A list that is behind that too says nothing of the cache.
			t.find(Poisoned, cached.Link)
		}
	})
}
