package rules

import (
	"slices"
	"time"
)

// maxPeerLinks is how many links behind a single address are asked for a second opinion.
const maxPeerLinks = 3

// TargetOf returns the apiserver behind a link, as well as pawl can tell one from another.
func (c *Config) TargetOf(link Link) Target {
	if c.World.Shared() {
		return Target{link.URL(), link}
	}
	return Target{Upstream: link.URL()}
}

func (d *domain) apiserver(at Target) *apiserver {
	i := slices.IndexFunc(d.apiservers, func(s *apiserver) bool { return s.Target == at })
	if i < 0 {
		i, d.apiservers = len(d.apiservers), append(d.apiservers, &apiserver{Target: at})
	}
	return d.apiservers[i]
}

// Condition returns what the latest test of an apiserver showed.
func (m *Machine) Condition(name string, at Target) Condition {
	return m.domain(name).apiserver(at).condition
}

// Peers returns targets that between them reach the apiservers that pawl knows.
func (m *Machine) Peers(name string) []Target { return m.peers(m.domain(name), nil) }

// peers includes the apiserver behind also, if that is not nil.
func (m *Machine) peers(d *domain, also Link) (targets []Target) {
	for _, url := range m.World.Ready() {
		targets = append(targets, Target{Upstream: url})
	}
	if also != nil && also.Usable() && !slices.Contains(targets, m.TargetOf(also)) {
		targets = append(targets, m.TargetOf(also))
	}
	for _, s := range d.apiservers {
		if s.Link != nil && s.Link != also && s.Link.Usable() && s.condition < Poisoned && len(targets) <= maxPeerLinks {
			targets = append(targets, s.Target)
		}
	}
	if len(targets) == 0 {
		return []Target{{}}
	}
	return targets
}

// Lend says that a caller has come whose credential may help the test of a link further.
func (m *Machine) Lend(name string, link Link, arrived time.Time) {
	if s := m.domain(name).apiserver(m.TargetOf(link)); s.condition == Untested || s.condition == Poisoned && s.shownOn == nil {
		s.lent = arrived
	}
}

// NeedsTest reports whether an apiserver must be tested before a link, which may be nil, is used. Any test that began
// after the time of asking will do.
func (m *Machine) NeedsTest(name string, at Target, link Link, asked time.Time) bool {
	d := m.domain(name)
	return !m.current(d, d.apiserver(at), link) && !d.apiserver(at).tested.After(asked)
}

// Needs returns the next task that must end before a link serves a domain: a test for poison, and then a check.
func (m *Machine) Needs(name string, link Link, asked time.Time) (task Task, needed bool) {
	at := m.TargetOf(link)
	if m.NeedsTest(name, at, link, asked) {
		return Task{Kind: PoisonTest, Domain: name, At: at}, true
	}
	s := m.domain(name).apiserver(at)
	return Task{Kind: Awaited, Domain: name, At: at}, s.condition != Diverged && !s.checked.After(link.Dialed())
}

// checkApiserver checks the storage behind one apiserver, unless that was done since the link, if any, was dialed.
func (m *Machine) checkApiserver(j *Job, d *domain, task Task, link Link) {
	s, begun := d.apiserver(task.At), m.now
	if s.condition == Diverged || link != nil && s.checked.After(link.Dialed()) {
		return
	}
	m.check(j, d, task, Why{})
	if s.Link != nil && m.World.Borrows(s.Link) {
		// Only its callers' credentials travel on this link, and they may reach little.
		m.check(j, d, Task{Kind: Awaited, Domain: d.Name}, Why{Link: s.Link})
	}
	j.then(func() { s.checked = begun })
}

// apiserverTasks returns the background work on the apiservers that a domain's own check does not reach.
func (m *Machine) apiserverTasks(d *domain) (tasks []Task) {
	if d.Backend == LocalBackend {
		return nil
	}
	if !m.World.Shared() {
		for i, url := range m.World.Ready() {
			at := Target{Upstream: url}
			if !m.current(d, d.apiserver(at), nil) {
				tasks = append(tasks, Task{Kind: PoisonTest, Domain: d.Name, At: at})
			}
			if i > 0 || d.HasLost() {
				tasks = append(tasks, Task{Kind: Background, Domain: d.Name, At: at})
			}
		}
		return tasks
	}
	// One poisoned link stays in use, to show whether its apiserver still runs. The others make way for new dials.
	for _, s := range d.apiservers {
		if s.shown() && len(tasks) == 0 {
			tasks = append(tasks, Task{Kind: PoisonTest, Domain: d.Name, At: s.Target})
		} else if s.condition >= Poisoned {
			m.output.Retire = append(m.output.Retire, s.Link)
		}
	}
	return tasks
}

// A Fit says whether a link may carry a request.
type Fit int

// The fits. From NotYetTested on, it may not.
const (
	// Fits holds for such requests until the domain has another Gate.
	Fits Fit = iota
	// FitsForNow holds for this request alone.
	FitsForNow
	// Tainted means that nothing of the answer may be recorded or kept.
	Tainted
	NotYetTested
	// CleanElsewhere means that the apiserver is poisoned and another is not.
	CleanElsewhere
	AllPoisoned
	OtherHistory
)

// Fit judges a link for a request that has waited, if it should, for what the link Needs.
func (m *Machine) Fit(name string, link Link, r Request) Fit {
	d := m.domain(name)
	s := d.apiserver(m.TargetOf(link))
	untested := d.HasLost() && !d.testedSince(s, link)
	if d.HasLost() && s.condition >= Poisoned {
		return m.fitPoisoned(d, s, r)
	} else if untested && r.ReadsCache() && !r.Observe {
		return NotYetTested
	}
	switch s.served = s.served || d.HasLost() && r.ReadsCache() && d.State != Fenced; {
	case untested:
		return Tainted
	case d.HasLost() && s.condition == Untested, !s.checked.After(link.Dialed()):
		return FitsForNow
	default:
		return Fits
	}
}

func (m *Machine) fitPoisoned(d *domain, s *apiserver, r Request) Fit {
	switch {
	case r.Observe:
	case s.condition == Diverged:
		return OtherHistory
	case m.anyClean(d) && (r.ReadsCache() || !Exempt(r.Resource)):
		return CleanElsewhere
	case r.ReadsCache() && !m.latest(d).Ack.AllowPoisoned:
		return AllPoisoned
	case r.ReadsCache():
		d.servedPoison = true
	}
	return Tainted
}
