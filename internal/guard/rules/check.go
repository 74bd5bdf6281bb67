package rules

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// maxUnsettled is how many background checks in a row wait for an apiserver that does not answer lists.
const maxUnsettled = 15

// A depth is how hard a check looks.
type depth int

const (
	// quick is for a first read in a Healthy domain.
	quick depth = iota
	// thorough is for a suspect, a new link, a session's trouble and the background.
	thorough
	// deep is for a reason to think that something happened to storage. Only a deep check ends such doubts.
	deep
)

// A check is one comparison of a domain's records with storage: gets (walk.go), then lists if need be (lists.go).
type check struct {
	*Job
	Task
	Why
	m     *Machine
	d     *domain
	depth depth
	// The time, the Generation, and the domain's doubts and covered, as the check began.
	begun, covered     time.Time
	generation, doubts uint64

	listsBegun time.Time
	findings   []finding
	// gone are records that a Whole list lacked, in the resources that were so listed.
	gone    []inventory.Record
	settled []ledger.Resource
	// intact is set once an object that an earlier check covered is found as it was. Storage then still holds everything
	// up to that object's revision.
	intact bool
	// listed is set once a list has agreed with a high water.
	listed bool
	// unsettled is set if some apiserver did not answer the lists in time, so that a later check must repeat them.
	unsettled bool
}

// A finding is a record and what a quorum get showed of it.
type finding struct {
	inventory.Record
	got Answer
}

// surprising reports whether a finding is no evidence and yet could be a rollback's doing.
func (f finding) surprising() bool {
	return f.State == ledger.Live && f.got.UID != f.UID || f.State == ledger.Deleting && f.got.Sighting == f.Sighting
}

// pastChecking reports whether no check could change what a domain's requests get.
func (m *Machine) pastChecking(d *domain) bool {
	return d.State >= Fenced || d != m.events && d.followsCore() && m.core.State == Fenced
}

// pastWeighing reports whether a domain is pastChecking, and has no evidence left to weigh.
func (m *Machine) pastWeighing(d *domain) bool { return m.pastChecking(d) && d.State != Contradicted }

// check adds a check to a job, which fails if storage gives no answer.
func (m *Machine) check(j *Job, d *domain, task Task, why Why) {
	if m.pastChecking(d) {
		return
	}
	c := &check{Task: task, Why: why, m: m, d: d, begun: m.now, covered: d.covered, generation: m.gates.Generation, doubts: d.doubts}
	if d.State == Contradicted {
		c.Add(d.contradiction)
	}
	// A group may have moved to another domain since.
	c.Suspects = slices.DeleteFunc(slices.Clone(c.Suspects), func(key ledger.Key) bool { return m.home(key.Resource) != d })
	if task.Kind == Borrowed && d.borrowed.After(d.covered) {
		c.covered = d.borrowed
	}
	if d.State != Healthy && !task.As.Callers {
		c.depth = deep
	} else if task.Kind != Awaited || task.At != (Target{}) || why.Link != nil || len(why.Suspects) > 0 {
		c.depth = thorough
	}
	ended := func(err error) {
		c.count(err)
		j.fail(err)
	}
	j.child(time.Time{}, c.walk, func(err error) {
		if found, ok := errors.AsType[*evidence](err); ok {
			found.begun, found.listed, found.generation = c.begun, c.listsBegun, c.generation
			j.child(time.Time{}, func(j *Job) { m.weigh(j, found) }, func(err error) {
				if c.unsettled = true; found.late {
					c.pass()
				}
				ended(err)
			})
			return
		}
		if err == nil {
			c.pass()
		}
		ended(err)
	})
}

// pass takes what a check without evidence has learned.
func (c *check) pass() {
	m, d := c.m, c.d
	if d.Since > c.generation || d.State == Fenced {
		return
	}
	if c.routine() {
		if d.unsettled++; !c.unsettled {
			d.unsettled = 0
		}
		d.Watches = d.watching // When a rollback shows, the outage around it may have ended every watch.
	}
	findings := c.findings
	for _, known := range c.gone {
		findings = append(findings, finding{Record: known})
	}
	for _, f := range findings {
		if f.Ref == KubeSystem && !m.cluster.Exists() {
			m.cluster = f.got.Sighting
		} else if !m.AlwaysRead(f.Key) && (!f.surprising() || !c.unsettled || d.unsettled > maxUnsettled) {
			c.update(f)
		}
	}
	if c.At == (Target{}) && c.depth > quick && !c.As.Callers {
		m.reassure(d, c.doubts, c.depth == deep)
	}
	switch {
	case len(c.findings) == 0 || c.Kind == Narrow:
	case c.Kind == Borrowed:
		d.borrowed = c.begun
	case c.begun.After(d.covered):
		d.covered = c.begun
	}
	if (len(c.findings) > 0 || c.listed) && c.begun.After(d.lastGood) {
		d.lastGood = c.begun
	}
}

// routine reports whether the check is the domain's own of each Interval.
func (c *check) routine() bool { return c.Kind == Background && c.At == Target{} }

// update brings a record up to date, unless traffic has.
func (c *check) update(f finding) {
	object := f.Object
	if f.got.Revision != 0 {
		object.Sighting, object.State = f.got.Sighting, ledger.Live
	} else if f.State == ledger.Live {
		object.State = ledger.Missing
	}
	if object != f.Object {
		c.m.Inventory.Put(object, c.m.now, func(known inventory.Record) bool { return known == f.Record })
	}
}

// count counts a check. Storage that no apiserver can reach may be in the middle of a restore.
func (c *check) count(err error) {
	if c.At == (Target{}) && !c.As.Callers {
		if c.d.unanswered = err != nil; c.d.unanswered {
			c.d.partly = err.Error()
		}
	}
	if err == nil {
		c.m.passed++
		return
	}
	c.m.failed++
	failure, _ := errors.AsType[noAnswerError](err)
	// Only callers can show whether storage answers a domain that is PartlyChecked.
	if c.At != (Target{}) || failure.Outcome == Throttled || c.Kind == Narrow || c.d.State == PartlyChecked && c.Kind != Borrowed {
		return
	}
	if c.d.State == Healthy {
		c.m.warn("a check for rollbacks got no answer, so requests wait for the next", slog.String("domain", c.d.Name), slog.Any("error", err))
	}
	c.m.suspect(c.d)
}

// examine gets an object and judges it.
func (c *check) examine(known inventory.Record) {
	c.m.getUnlessBroken(c.Job, c.d, Read{Verb: Get, Ref: known.Ref, At: c.At, Screen: c.d.Name}, func(got Answer) {
		if c.got(got) || got.Outcome == Unserved {
			c.findings = append(c.findings, finding{known, got})
			c.intact = c.intact || c.wasCovered(known) && got.Sighting == known.Sighting
			c.fail(evidenceOf(c.judge(known, got), known.Ref, known.Sighting, got))
		}
	})
}

func (c *check) judge(known inventory.Record, got Answer) consistency.Evidence {
	kind := consistency.JudgeGet(known.Sighting, got.Sighting)
	switch {
	case known.Ref == KubeSystem && got.Outcome != Unserved:
		return cmp.Or(consistency.JudgeCluster(known.Sighting, got.Sighting), kind)
	case kind != "" && known.Ref == c.m.Heartbeat:
		return consistency.HeartbeatWentBack
	case !c.d.builtIn() && got.UID != known.UID:
		return "" // An aggregated API may fall back to another object of that name, which can be older.
	default:
		return kind
	}
}
