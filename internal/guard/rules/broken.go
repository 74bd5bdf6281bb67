package rules

import (
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// One resource can fail while storage works: its conversion webhook, its key service or its own etcd is down. No error's
// text tells that apart from storage that is down. What does is a get that fails twice, with an answer from the same
// storage in between. Checks then leave the resource out.
const (
	// getPatience is how long a get may take beyond what other reads have lately needed.
	getPatience = time.Second
	// brokenRetry and unlistedRetry are how often a resource is tried again with a get, and with a list.
	brokenRetry, unlistedRetry = 3 * time.Second, 10 * time.Second
)

// A fault is why checks leave a resource out.
type fault struct {
	// broken is when it alone last gave no answer to a get, and unlisted the same for a list.
	broken, unlisted time.Time
	problem          string
	// settled is the time before which it is not listed whole again.
	settled time.Time
}

// getUnlessBroken makes a get whose outcome is Broken if its resource alone fails.
func (m *Machine) getUnlessBroken(j *Job, d *domain, get Read, then func(Answer)) {
	resource := get.Ref.Resource
	noted := func(got Answer) { then(m.noteFault(resource, got)) }
	if get.Ref == KubeSystem || j.root.as.Callers {
		j.read(get, noted)
		return
	}
	briefly := func(then func(Answer)) {
		brief := get
		brief.Timeout = getPatience + 3*m.latency
		j.read(brief, then)
	}
	last := func(got Answer) {
		if got.Outcome >= Failed && got.Outcome != Screened {
			got.Outcome = Broken
		}
		noted(got)
	}
	var control func([]Read, Answer)
	control = func(controls []Read, failure Answer) {
		if len(controls) == 0 {
			j.read(get, noted)
			return
		}
		sent := m.now
		j.read(controls[0], func(got Answer) {
			switch {
			case got.Outcome == Answered:
				m.latency = m.now.Sub(sent)
				briefly(last)
			case got.Outcome >= Failed:
				then(failure)
			default:
				control(controls[1:], failure)
			}
		})
	}
	briefly(func(got Answer) {
		if got.Outcome < Failed || got.Outcome == Screened || !m.faults[resource].broken.IsZero() {
			last(got)
		} else {
			control(m.controls(d, get), got)
		}
	})
}

// controls returns gets of other resources in the same domain, of which any that is answered shows that storage works.
func (m *Machine) controls(d *domain, get Read) (controls []Read) {
	control := Read{Verb: Get, Ref: KubeSystem, At: get.At, Screen: get.Screen}
	if get.Like != nil {
		control.At = m.TargetOf(get.Like.Link)
	}
	if d == m.core {
		controls = append(controls, control)
	}
	rights := m.World.Rights(control.At, Get, As{})
	for _, resource := range m.resourcesOf(d) {
		if resource != get.Ref.Resource && m.faults[resource].broken.IsZero() {
			for known := range untaken(m.Inventory.Newest(resource, true), rights(resource), nil) {
				control.Ref = known.Ref
				return append(controls, control)
			}
		}
	}
	return controls
}

func (m *Machine) noteFault(resource ledger.Resource, got Answer) Answer {
	known := m.faults[resource]
	switch got.Outcome {
	case Answered, Unserved:
		known.broken, known.problem = time.Time{}, ""
	case Broken:
		known.broken, known.problem = m.now, got.Err.Error()
	default:
	}
	m.faults[resource] = known
	return got
}

// readable reports whether the check should read a resource.
func (c *check) readable(resource ledger.Resource) bool {
	broken := c.m.faults[resource].broken
	return c.m.home(resource) == c.d && (broken.IsZero() || c.Kind == Narrow || c.depth == deep || c.Kind == Background && c.m.now.Sub(broken) > brokenRetry)
}
