package rules

import (
	"log/slog"
	"time"

	"github.com/pawl-proxy/pawl/consistency"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

// An incident opens on evidence: a read of pawl's own that contradicts a record made before the read was sent.
//
//	a quorum get below the object's record          ObjectWentBack, HeartbeatWentBack
//	a quorum list below the resource's high water   RevisionWentBack
//	lists that keep contradicting the gets between  CacheDisagrees
//	a kube-system that is gone, or another          ClusterReplaced
//	an object that returns, with its UID            StorageDiverged
//
// Evidence opens none if an epoch has begun since its check did, if it is about Events, if a list was only late
// (late.go) or shows what an earlier incident lost (poison.go), if a group has moved to another backend, or if a group's
// revisions turn out not to be one history. Outside kube-apiserver's own storage a get counts only for the recorded UID.
// An incident of another replica's fences this one too.

// confirmations is how often evidence from an aggregated API is read again through each apiserver.
const confirmations = 6

// An evidence ends the job that found it, as an error would.
type evidence struct {
	ledger.Evidence
	link Link
	// When its check and that one's lists began, and in which Generation.
	begun, listed time.Time
	generation    uint64
	// late is set once it has turned out to be of late storage.
	late bool
}

func (e *evidence) Error() string { return e.String() }

// evidenceOf returns nil for no kind.
func evidenceOf(kind consistency.Evidence, ref ledger.Ref, recorded consistency.Sighting, found Answer) error {
	if kind == "" {
		return nil
	}
	return &evidence{Evidence: ledger.Evidence{Kind: kind, Upstream: found.Link.URL(), Object: ref, Recorded: recorded, Found: found.Sighting}, link: found.Link}
}

// weigh decides what follows from evidence. Requests wait meanwhile, and for pawl's own check if that gets no answer.
// A list that trails where lists are known to is a reason to doubt, and no more.
func (m *Machine) weigh(j *Job, found *evidence) {
	resource := found.Object.Resource
	usual := func(d *domain) bool { return d != nil && found.fromList() && m.isLate(d) }
	hold := func() {
		if d := m.home(resource); m.counts(found) && !usual(d) {
			m.contradict(d, found)
		}
	}
	hold()
	j.child(time.Time{}, func(j *Job) {
		m.confirmBackend(j, found.Object)
		j.then(func() {
			hold()
			m.weighIn(j, m.home(resource), found)
		})
	}, func(err error) {
		switch d := m.home(resource); {
		case err != nil && usual(d):
			m.suspect(d)
		case err != nil:
			m.contradict(d, found)
		case d != nil && d.State == Contradicted:
			m.enter(d, Suspect)
		}
		j.fail(err)
	})
}

// counts reports whether no epoch has begun since the evidence's check did.
func (m *Machine) counts(found *evidence) bool {
	route := m.gates.Of(found.Object.Resource)
	return route.Home != nil && route.Since() <= found.generation
}

func (m *Machine) weighIn(j *Job, d *domain, found *evidence) {
	lost := func() {
		if d == m.events {
			m.suspect(m.core) // They may have storage of their own, and nothing depends on them.
		}
		if m.counts(found) && d == m.events {
			m.renew(d, true)
		} else if m.counts(found) {
			m.open(d, found)
		}
	}
	switch {
	case !m.counts(found), m.takeAsPoison(d, found):
		return
	case d.builtIn() || d == m.events:
		m.unlessLate(j, d, found, lost)
		return
	case d.followsCore():
		// If the core went back too, that is the one incident.
		m.check(j, m.core, Task{Kind: Background, Domain: m.core.Name, As: j.root.as}, Why{})
	}
	j.then(func() {
		var erratic string
		j.child(m.now.Add(longPatience), func(j *Job) { m.testRevisions(j, d, found, &erratic) }, func(error) {})
		j.then(func() {
			switch {
			case !m.counts(found) || m.gates.Of(found.Object.Resource).Fence() != 0:
			case erratic == "":
				m.unlessLate(j, d, found, lost)
			default:
				d.unprotected = erratic
				m.enter(d, Unprotected)
				m.renew(d, true)
				m.warn("an API group is unprotected", slog.String("group", d.Name), slog.String("why", erratic))
			}
		})
	})
}

// testRevisions sets erratic if a group's revisions are not places in one history.
func (m *Machine) testRevisions(j *Job, d *domain, found *evidence, erratic *string) {
	latest, at := found.Object, m.TargetOf(found.link)
	for known := range m.Inventory.Newest(latest.Resource, true) {
		if latest.Name == "" {
			latest = known.Ref
		}
		break
	}
	if latest.Name != "" {
		readRevision(j, at, latest, func(object consistency.Revision) {
			latest.Name = ""
			j.read(Read{Verb: List, Ref: latest, At: at}, func(list Answer) {
				if list.Outcome == Answered && list.Listed < object {
					*erratic = "the revisions of its lists do not cover those of its objects"
				}
			})
		})
	}
	// New writes can overtake the record, but only once: low after high is not one counter.
	targets, reads, overtaken := m.peers(d, found.link), 0, false
	var again func()
	again = func() {
		if *erratic != "" || found.Kind == consistency.CacheDisagrees || reads == confirmations*len(targets) {
			return
		}
		readRevision(j, targets[reads%len(targets)], found.Object, func(revision consistency.Revision) {
			if overtaken && revision != 0 && revision < found.Recorded.Revision {
				*erratic = "its revisions alternate, as those of replicas with their own counters do"
			}
			reads, overtaken = reads+1, overtaken || revision >= found.Recorded.Revision
			again()
		})
	}
	j.then(again)
}

// readRevision reads the revision of an object or, without a name, of a collection. It is 0 if there is no answer.
func readRevision(j *Job, at Target, ref ledger.Ref, then func(consistency.Revision)) {
	if ref.Name == "" {
		j.read(Read{Verb: List, Ref: ref, At: at}, func(got Answer) { then(got.Listed) })
	} else {
		j.read(Read{Verb: Get, Ref: ref, At: at}, func(got Answer) { then(got.Revision) })
	}
}

// open opens an incident, unless the resource is fenced already.
func (m *Machine) open(d *domain, found *evidence) {
	if m.gates.Of(found.Object.Resource).Fence() == 0 {
		m.fence(d, m.TargetOf(found.link), m.Amend(m.numbered(ledger.Incident{
			Domain: d.Name, Epoch: d.Epoch, Opened: m.now.UTC(), LastGood: d.lastGood.UTC(),
			Evidence: found.Evidence, HighWater: max(d.Traffic.Highest(), found.Recorded.Revision),
		})))
	}
}

// A Fence has gone up. It holds what a survey needs beside the inventory.
type Fence struct {
	Incident  ledger.Incident
	Resources Match
	// Resync is set if the incident needs no person.
	Resync bool
	// At showed the evidence. It is zero for an incident that this process did not open.
	At Target
	// Covered is the time up to which checks had covered the records.
	Covered    time.Time
	Heartbeat  ledger.Object
	Beats      []ledger.Beats
	Watches    ledger.Watches
	Unrecorded []ledger.Resource
}

// fence fences a domain, and tells of that once.
func (m *Machine) fence(d *domain, at Target, incident ledger.Incident) {
	if m.block(d, incident); d.announced {
		return
	}
	d.announced = true
	fence := Fence{Incident: incident, Resources: m.Resources(d.Name), At: at, Covered: d.covered, Beats: d.Beats, Watches: d.Watches}
	if fence.Resync = m.Policy.resyncs(d.Name, fence.Resources); d == m.beating() {
		fence.Heartbeat = m.heartbeat
	}
	for _, home := range m.sorted() {
		for _, resource := range home.Unrecorded {
			if fence.Resources(resource) {
				fence.Unrecorded = append(fence.Unrecorded, resource)
			}
		}
	}
	m.output.Fences = append(m.output.Fences, fence)
}

// block makes a domain Fenced. A shared journal may have given its incident another id since.
func (m *Machine) block(d *domain, incident ledger.Incident) {
	if _, apart := ledger.ApartResource(d.Name); apart {
		d.Backend = ApartBackend // Another replica may know better.
	}
	if d.Incident != incident.ID {
		m.enter(d, Fenced)
		d.Incident, m.output.Accounts = incident.ID, true
	}
}
