package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

// surveyPatience is how long a look at an incident, or its acknowledgement, waits for the survey.
const surveyPatience = 5 * time.Second

// A Change is a step in the life of an incident.
type Change string

// The changes. With --on-rollback=resync, a long survey may end after the acknowledgement.
const (
	Opened       Change = "opened"
	Surveyed     Change = "surveyed"
	Acknowledged Change = "acknowledged"
)

type incidentKey struct {
	domain string
	epoch  uint64
}

func keyOf(i ledger.Incident) incidentKey { return incidentKey{i.Domain, i.Epoch} }

// open fences a domain, unless the evidence is no longer current. It returns the inquiry into the open incident, if any.
func (g *Guard) open(d *domain, found *proof, current func() bool) *flight {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !current() {
		return nil
	}
	for _, fenced := range g.scope(found.Object.Resource).all() {
		if fenced.open != 0 {
			return fenced.inquiry
		}
	}
	incident := g.amend(g.numbered(ledger.Incident{
		Domain: d.name, Epoch: d.Epoch, Opened: time.Now().UTC(), LastGood: d.lastGood.UTC(),
		Evidence: found.Evidence, HighWater: max(d.shown, found.Recorded.Revision),
	}))
	g.raiseFence(d, incident, g.targetOf(found.link))
	return d.inquiry
}

// numbered gives a new incident the next id and its domain's next epoch. The caller holds g.mu.
func (g *Guard) numbered(incident ledger.Incident) ledger.Incident {
	incident.ID = 1
	for _, earlier := range g.incidents {
		incident.ID = max(incident.ID, earlier.ID+1)
		if earlier.Domain == incident.Domain {
			incident.Epoch = max(incident.Epoch, earlier.Epoch+1)
		}
	}
	return incident
}

// raiseFence fences a domain for an incident and starts the inquiry. The caller holds g.mu.
func (g *Guard) raiseFence(d *domain, incident ledger.Incident, at target) {
	d.open, d.inquiry = incident.ID, newFlight()
	covered, s := g.covers(d), g.newSurvey(d, at)
	inquiry := d.inquiry
	g.launch(inquiry, func() error {
		g.inquire(d, incident, covered, s)
		return nil
	})
	if g.config.Policy.resyncs(d.name, covered) {
		g.launch(newFlight(), func() error {
			if inquiry.waitFor(g.ctx, lenderPatience); g.ctx.Err() == nil {
				g.acknowledge(g.ctx, keyOf(incident), ledger.Ack{By: ledger.ByResync})
			}
			return nil
		})
	}
}

// inquire announces an incident and completes its account.
func (g *Guard) inquire(d *domain, incident ledger.Incident, covered Match, s *survey) {
	account := ledger.Incident{ID: incident.ID, Domain: incident.Domain, Epoch: incident.Epoch, Sessions: g.config.Sessions(covered)}
	g.announce(Opened, g.publish(account))
	// What passes the fence must not be held to floors that storage no longer reaches.
	g.config.OnEpoch(func(r schema.GroupResource) bool { return covered(r) && passesFences(resourceOf(r)) })
	// After a restart the losses are known. Each replica of a shared journal knows other objects.
	if !incident.Surveyed || g.config.Shared != nil {
		if account = s.run(g.ctx, account); g.ctx.Err() != nil {
			return
		}
		g.locked(func() { g.amend(account) })
	}
	g.testPeers(g.ctx, d)
	// Whoever sees that the survey is over may ask for what is kept when it is announced.
	g.locked(func() { incident = g.incident(keyOf(incident)) })
	incident.Surveyed = true
	g.announce(Surveyed, incident)
	g.publish(incident)
}

func (g *Guard) announce(change Change, incident ledger.Incident) {
	log := g.config.Log.With("incident", incident.ID, "domain", incident.Domain)
	switch change {
	case Opened:
		log.Error(incident.Extent(), "evidence", incident.Evidence.String(), "see", "pawl incidents show")
	case Surveyed:
		log.Warn("compared the inventory with storage", "lost", len(incident.Lost), "poisoned", incident.Poisoned)
	case Acknowledged:
		log.Warn("incident acknowledged; a new epoch begins", "by", incident.Ack.By)
	}
	g.config.OnIncident(change, incident)
}

// amend adds to what is known of an incident, to be saved later. The caller holds g.mu.
func (g *Guard) amend(account ledger.Incident) ledger.Incident {
	g.unsaved[keyOf(account)] = true
	return g.absorb(account)
}

// publish amends an incident and saves it.
func (g *Guard) publish(account ledger.Incident) (whole ledger.Incident) {
	g.locked(func() { g.amend(account) })
	g.followProcesses()
	g.saveIncidents()
	g.locked(func() { whole = g.incident(keyOf(account)) })
	return whole
}

// absorb merges an account into the incidents in memory. The caller holds g.mu.
func (g *Guard) absorb(account ledger.Incident) ledger.Incident {
	incidents, before := slices.Clone(g.incidents), ledger.Incident{}
	if i := slices.IndexFunc(incidents, account.Same); i >= 0 {
		before = incidents[i]
		account = incidents[i].Merged(account)
		incidents[i] = account
	} else {
		incidents = append(incidents, account)
	}
	g.incidents, _ = ledger.Retain(incidents)
	g.untold = true
	if !account.Same(before) || len(account.Lost) != len(before.Lost) || account.Returned != before.Returned {
		d := g.domain(account.Domain)
		d.history, d.retest = historyOf(g.incidents, d.name), time.Now()
	}
	return account
}

// incident needs g.mu.
func (g *Guard) incident(key incidentKey) ledger.Incident {
	for _, incident := range g.incidents {
		if keyOf(incident) == key {
			return incident
		}
	}
	return ledger.Incident{}
}

// Incidents lists the incidents by id.
func (g *Guard) Incidents() []ledger.Incident {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.incidents)
}

// Incident returns one incident, after a short wait for its survey.
func (g *Guard) Incident(ctx context.Context, id uint64) (incident ledger.Incident, err error) {
	var inquiry *flight
	g.locked(func() {
		if incident, err = ledger.Find(g.incidents, id); err == nil && !incident.Surveyed {
			inquiry = g.domain(incident.Domain).inquiry
		}
	})
	if inquiry != nil {
		inquiry.waitFor(ctx, surveyPatience)
		g.locked(func() { incident = g.incident(keyOf(incident)) })
	}
	return incident, err
}

// Acknowledge lifts an incident's fence and starts a new epoch. Repeating it changes nothing, except that it can add
// AllowPoisoned or Restart. The warnings say what still stands in the way.
func (g *Guard) Acknowledge(ctx context.Context, id uint64, ack ledger.Ack) (ledger.Incident, []string, error) {
	incident, err := g.Incident(ctx, id)
	if err != nil {
		return incident, nil, err
	}
	incident = g.acknowledge(ctx, keyOf(incident), ack)
	return incident, g.warnings(incident), nil
}

func (g *Guard) acknowledge(ctx context.Context, key incidentKey, ack ledger.Ack) ledger.Incident {
	var d *domain
	g.locked(func() {
		d = g.domain(key.domain)
		d.retest = time.Now()
	})
	g.testPeers(ctx, d)
	ack.Time = time.Now().UTC()
	incident := g.publish(ledger.Incident{Domain: key.domain, Epoch: key.epoch, Ack: ack})
	g.followIncidents()
	return incident
}

// Release lets an acknowledged incident's old processes delete. Repeating it changes nothing.
func (g *Guard) Release(ctx context.Context, id uint64, by string) (ledger.Incident, error) {
	incident, err := g.Incident(ctx, id)
	if err == nil {
		incident, err = incident.ReleasedBy(by)
	}
	if err != nil {
		return incident, err
	}
	return g.publish(incident), nil
}

// followIncidents brings fences and epochs in line with the incidents, whoever opened or acknowledged them.
func (g *Guard) followIncidents() {
	var acknowledged []ledger.Incident
	g.turning.Lock()
	g.mu.Lock()
	incidents := slices.Clone(g.incidents)
	slices.SortStableFunc(incidents, func(a, b ledger.Incident) int { return cmp.Compare(a.Epoch, b.Epoch) })
	for _, incident := range incidents {
		d := g.domain(incident.Domain)
		switch {
		case incident.Epoch < d.Epoch:
		case incident.Open() && (d.open == 0 || d.inquiry == nil):
			g.raiseFence(d, incident, target{})
		case incident.Open():
			d.open = incident.ID // A shared journal may have given it another id.
		default:
			if d.open != 0 {
				acknowledged = append(acknowledged, incident)
			}
			// Another replica may have opened and acknowledged it since the last look. Old processes are found behind a fence.
			d.open, d.shown = incident.ID, max(d.shown, incident.HighWater)
			g.exchangeAccounts()
			g.renew(d, forgetRecords)
			d.Epoch, d.open = incident.Epoch+1, 0
		}
	}
	g.exchangeAccounts()
	g.mu.Unlock()
	g.turning.Unlock()
	for _, incident := range acknowledged {
		g.announce(Acknowledged, incident)
	}
}
