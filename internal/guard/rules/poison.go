package rules

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// An apiserver is poisoned when a test (compare.go) finds that its watch cache shows a lost object otherwise than its
// storage does, or stays ahead of storage; or when a check finds it listing an object that has vanished. Behind one
// address, one that shows nothing either way is also taken to be poisoned while another link that did show poison is
// open, since they may be the same process.
//
// It is no longer poisoned when a test finds its cache and its storage agree on what was lost, as after the cache was
// rebuilt, or when the link that showed the poison has closed, as at a restart, and a new test shows none.

// A Condition is what is known of one apiserver in one domain. A higher one outweighs a lower.
type Condition int

// The conditions.
const (
	// Untested means that no credential at hand may read a lost object.
	Untested Condition = iota
	// Inconclusive means that the lost objects no longer tell.
	Inconclusive
	// Clean means that its watch cache shows what its storage does.
	Clean
	// Poisoned means that its watch cache holds the lost history.
	Poisoned
	// Diverged means that its storage does.
	Diverged
)

func (c Condition) String() string {
	return [...]string{"untested", "inconclusive", "clean", "poisoned", "diverged"}[c]
}

// Serves reports whether pawl's own read may go to such an apiserver. A quorum list may come from the watch cache.
func (c Condition) Serves(verb Verb) bool { return c < Poisoned || c == Poisoned && verb == Get }

// poison is a domain's knowledge of apiservers.
type poison struct {
	apiservers []*apiserver
	// retest is the time before which tests no longer count.
	retest time.Time
	// telling are lost objects that have shown poison, so that a watch cache without them is clean.
	telling []ledger.Key
	// servedPoison is set once a client may have been given the lost history in this epoch.
	servedPoison bool
}

// An apiserver is an upstream or, behind one address, a link.
type apiserver struct {
	Target
	condition Condition
	// shownOn is the link over which poison showed. While it is open, that process has not been restarted.
	shownOn Link
	// served is set once a list or a watch was let through in this epoch, on the strength of a test.
	served bool
	// tested and checked are when the latest test, and the latest check that passed, began.
	tested, checked time.Time
	// compared is when a test last got to compare revisions, and lent when a caller last came who may help it further.
	compared, lent time.Time
}

// judgeCache judges what an apiserver's watch cache, and then its storage, show of a lost object.
func judgeCache(loss ledger.Loss, cached, stored consistency.Sighting, telling bool) Condition {
	asSurveyed := stored == loss.Found
	switch {
	case consistency.JudgeGet(cached, stored) != "",
		showsVanished(loss, cached, stored),
		asSurveyed && cached != stored && (cached == loss.Recorded || !cached.Exists()):
		return Poisoned
	// The lost history may itself have deleted an object, and then a poisoned cache lacks it too.
	case asSurveyed && cached == stored && (stored.Exists() || telling):
		return Clean
	default:
		return Inconclusive
	}
}

func showsVanished(loss ledger.Loss, cached, stored consistency.Sighting) bool {
	return cached.Exists() && cached.UID == loss.Recorded.UID && cached.UID != loss.Found.UID && cached.UID != stored.UID
}

// takeAsPoison reports whether a check's evidence is only poison that the apiserver's test has missed, and if so records that.
func (m *Machine) takeAsPoison(d *domain, found *evidence) bool {
	explains := func(loss ledger.Loss) bool {
		return loss.Object.Key == found.Object.Key && showsVanished(loss, found.Recorded, found.Found)
	}
	if found.Kind != consistency.CacheDisagrees || !slices.ContainsFunc(d.lost, func(lost lostHistory) bool {
		return !lost.returned && slices.ContainsFunc(lost.samples, explains)
	}) {
		return false
	}
	d.servedPoison = true
	d.tell(found.Object.Key)
	m.conclude(&poisonTest{d: d, s: d.apiserver(m.TargetOf(found.link)), begun: m.now, found: Poisoned, link: found.link})
	return true
}

// tell adds to the objects that are telling.
func (d *domain) tell(key ledger.Key) {
	if !slices.Contains(d.telling, key) {
		d.telling = append(d.telling[max(0, len(d.telling)-maxTelling):], key)
	}
}

// shown reports whether the process that showed poison still runs.
func (s *apiserver) shown() bool {
	return s.condition >= Poisoned && s.shownOn != nil && !s.shownOn.Closed()
}

// current reports whether an apiserver's condition holds for a link, which may be nil.
func (m *Machine) current(d *domain, s *apiserver, link Link) bool {
	// The others are tested again and again: rights may be granted, and a restore that compacts has caches rebuilt.
	settled := s.condition == Clean || s.condition == Inconclusive || m.now.Sub(s.tested) < Interval && s.tested.After(s.lent)
	return !d.HasLost() || settled && d.testedSince(s, link)
}

func (d *domain) testedSince(s *apiserver, link Link) bool {
	return s.tested.After(d.retest) && (link == nil || s.tested.After(link.Dialed()))
}

// Retest makes a domain's earlier tests count no longer.
func (m *Machine) Retest(name string) { m.domain(name).retest, m.changed[name] = m.now, true }

// conclude records a test's result.
func (m *Machine) conclude(t *poisonTest) {
	d, s, before := t.d, t.s, t.s.condition
	switch {
	case t.found >= Poisoned:
		s.condition, s.shownOn = t.found, t.link
	case t.found == Clean:
		s.condition, s.shownOn = Clean, nil
	case s.shown():
	case slices.ContainsFunc(d.apiservers, func(other *apiserver) bool { return other.Upstream == s.Upstream && other.shown() }):
		s.condition, s.shownOn = Poisoned, nil
	default:
		s.condition, s.shownOn = t.found, nil
	}
	if s.tested, m.changed[d.Name] = t.begun, true; t.compared {
		s.compared = t.begun
	}
	if s.condition >= Poisoned {
		m.report(d, s, before)
		d.servedPoison, s.served = d.servedPoison || s.served, false
	}
	// Clients that were shown the lost history must list again, as soon as there is something better to list from.
	if d.servedPoison && d.State != Fenced && m.anyClean(d) {
		m.renew(d, false)
	}
}

// report adds an apiserver to the latest incident's account.
func (m *Machine) report(d *domain, s *apiserver, before Condition) {
	latest, diverged := m.latest(d), s.condition == Diverged
	if slices.Contains(latest.Poisoned, s.Upstream) && (!diverged || before == Diverged) {
		return
	}
	account := ledger.Incident{Domain: latest.Domain, Epoch: latest.Epoch, Poisoned: []string{s.Upstream}}
	if diverged {
		account.Gaps = []string{fmt.Sprintf(
			"The storage behind %s holds the other history, so etcd's members have diverged. pawl will not use it while they differ.", s.Upstream)}
	}
	m.warn("an upstream holds the lost history", slog.String("upstream", s.Upstream), slog.Uint64("incident", latest.ID), slog.Bool("inStorage", diverged))
	m.Amend(account)
}

// anyClean reports whether some apiserver that can be reached showed no poison.
func (m *Machine) anyClean(d *domain) bool {
	ready := m.World.Ready()
	return slices.ContainsFunc(d.apiservers, func(s *apiserver) bool {
		reachable := s.Link != nil && s.Link.Usable() || s.Link == nil && slices.Contains(ready, s.Upstream)
		return s.condition < Poisoned && d.testedSince(s, nil) && reachable
	})
}
