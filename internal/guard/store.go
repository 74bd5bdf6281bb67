package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// saveInterval is how much observation a kill -9 can cost.
	saveInterval = 200 * time.Millisecond
	// shareInterval is how often a shared journal is read.
	shareInterval = 250 * time.Millisecond
	shareTimeout  = 2 * time.Second
)

// load fills a new guard from the ledger.
func (g *Guard) load() error {
	stored, err := g.config.Ledger.Load()
	if err != nil {
		return err
	}
	incidents, err := g.config.Ledger.Incidents(g.ctx)
	if err != nil {
		return err
	}
	for name, record := range stored.Summary.Domains {
		g.domain(name).Domain = record
	}
	for _, highWater := range stored.Summary.HighWaters {
		g.records.raise(highWater.Ref, highWater.Revision, time.Time{})
		if home := g.scope(highWater.Resource).home; home != nil {
			home.shown, home.doubted = max(home.shown, highWater.Revision), time.Now()
		}
	}
	for _, object := range stored.Objects {
		g.records.put(object, time.Time{})
	}
	g.records.cluster = stored.Summary.Cluster
	if heartbeat := stored.Summary.Heartbeat; heartbeat.Ref == g.config.Heartbeat.ref() {
		g.records.heartbeat, g.core.shown = heartbeat, max(g.core.shown, heartbeat.Revision)
	}
	if g.records.cluster.Exists() || g.records.heartbeat.Exists() {
		g.core.doubted = time.Now()
	}
	g.records.markSaved()
	for _, incident := range incidents {
		g.absorb(incident)
		g.unsaved[keyOf(incident)] = g.config.Shared != nil // It may have been opened or acknowledged out of the journal's reach.
	}
	if g.config.Shared != nil {
		// A journal that is down is reported, and the last state stands.
		if err := g.pull(); errors.Is(err, ledger.ErrNewer) || errors.Is(err, ledger.ErrCorrupt) {
			return err
		}
	}
	// Until Run has followed the incidents, whatever is not yet behind its domain's epoch is a fence.
	for _, incident := range g.incidents {
		if d := g.domain(incident.Domain); incident.Epoch >= d.Epoch {
			d.open = incident.ID
		}
	}
	return nil
}

// save writes what has changed. What cannot be written stays in memory, where it still protects, for the next attempt.
func (g *Guard) save() {
	g.followProcesses()
	if g.config.Shared == nil {
		g.saveIncidents()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.records.changed || g.tally.records != "" && time.Since(g.tally.recordsTried) < checkInterval {
		return
	}
	batch := g.records.takeBatch()
	batch.Summary.Domains = map[string]ledger.Domain{}
	for name, d := range g.domains {
		batch.Summary.Domains[name] = d.Domain
	}
	g.mu.Unlock()
	err := g.config.Ledger.Save(batch)
	g.mu.Lock()
	if g.tally.recordsTried = time.Now(); err != nil {
		g.records.putBack(batch)
	}
	g.report(&g.tally.records, "the ledger", err)
}

// saveIncidents writes the incidents that have changed, after an exchange with the shared journal.
func (g *Guard) saveIncidents() {
	g.storing.Lock()
	defer g.storing.Unlock()
	var shareErr error
	if g.config.Shared != nil {
		shareErr = g.pull()
	}
	var changed []ledger.Incident
	g.locked(func() {
		changed = slices.DeleteFunc(slices.Clone(g.incidents), func(i ledger.Incident) bool { return !g.unsaved[keyOf(i)] })
		clear(g.unsaved)
	})
	for _, incident := range changed {
		if g.config.Shared != nil && shareErr == nil {
			incident, shareErr = g.push(incident)
		}
		_, err := g.config.Ledger.Merge(g.ctx, incident)
		g.locked(func() {
			if errors.Join(err, shareErr) != nil {
				g.unsaved[keyOf(incident)] = true
			}
			g.report(&g.tally.incidents, "the ledger", err)
		})
	}
}

// share exchanges incidents with the other replicas.
func (g *Guard) share() {
	g.saveIncidents()
	g.followIncidents()
}

func (g *Guard) push(incident ledger.Incident) (ledger.Incident, error) {
	ctx, cancel := context.WithTimeout(g.ctx, shareTimeout)
	defer cancel()
	shared, err := g.config.Shared.Merge(ctx, incident)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.report(&g.tally.shared, "the shared ledger", err); err != nil {
		return incident, err
	}
	return g.adopt(shared), nil
}

// pull takes in the shared journal's incidents.
func (g *Guard) pull() error {
	ctx, cancel := context.WithTimeout(g.ctx, shareTimeout)
	defer cancel()
	incidents, err := g.config.Shared.Incidents(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.report(&g.tally.shared, "the shared ledger", err)
	var later []ledger.Incident
	for _, shared := range incidents {
		known := g.incident(keyOf(shared))
		// A replica that was cut off from the journal does not know the epoch. If storage passed its checks after that
		// epoch ended, it has found another rollback, which nobody has acknowledged.
		if known.Open() && !shared.Open() && !known.Opened.Equal(shared.Opened) && known.LastGood.After(shared.Ack.Time) {
			later = append(later, known)
		}
		if known.ID != shared.ID || known.Lacks(shared) {
			g.unsaved[keyOf(g.adopt(shared))] = true
		}
	}
	for _, incident := range later {
		g.amend(g.numbered(incident))
	}
	return err
}

// adopt absorbs an incident of the shared journal, whose id counts. The caller holds g.mu.
func (g *Guard) adopt(shared ledger.Incident) ledger.Incident {
	if i := slices.IndexFunc(g.incidents, shared.Same); i >= 0 {
		g.incidents[i].ID = shared.ID
	}
	return g.absorb(shared)
}
