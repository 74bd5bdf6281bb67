package guard

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/pawl-proxy/pawl/internal/guard/inventory"
	"github.com/pawl-proxy/pawl/internal/guard/rules"
	"github.com/pawl-proxy/pawl/internal/ledger"
)

const (
	// saveInterval is how much observation a kill -9 can cost.
	saveInterval = 200 * time.Millisecond
	// shareInterval is how often a shared journal is read.
	shareInterval = 250 * time.Millisecond
	shareTimeout  = 2 * time.Second
)

// store is the state of the writes to the ledger.
type store struct {
	incidents sync.Mutex // orders their writes; taken before the guard's lock
	// Only save uses these: the last summary that it wrote, and the last time that it failed.
	summary ledger.Summary
	failed  time.Time
}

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
	g.inventory = inventory.New(inventory.MaxObjects, stored)
	g.rules = rules.New(time.Now(), rules.Config{World: g.world, Inventory: g.inventory, Policy: g.config.Policy, Heartbeat: g.config.Heartbeat}, stored.Summary)
	g.do(func(m *rules.Machine) {
		for _, incident := range incidents {
			g.unsaved[rules.KeyOf(m.Adopt(0, incident))] = g.config.Shared != nil // It may have changed out of the journal's reach.
		}
	})
	if g.config.Shared != nil {
		// A journal that is down is reported, and the last state stands.
		if err := g.pull(); errors.Is(err, ledger.ErrNewer) || errors.Is(err, ledger.ErrCorrupt) {
			return err
		}
	}
	g.do((*rules.Machine).BlockUnfollowed)
	return nil
}

// save writes what has changed. What cannot be written stays in memory, where it still protects, for the next attempt.
func (g *Guard) save() {
	if g.hearProcesses(); g.config.Shared == nil {
		g.saveIncidents()
	}
	if time.Since(g.store.failed) < rules.Interval {
		return
	}
	var summary ledger.Summary
	var batch ledger.Batch
	var changed bool
	g.do(func(m *rules.Machine) { // The records must be of the epochs that the summary names.
		summary = m.Summary()
		if changed = g.inventory.Changed() || !reflect.DeepEqual(summary, g.store.summary); changed {
			batch = g.inventory.TakeBatch()
		}
	})
	if !changed {
		return
	}
	batch.Summary.Domains, batch.Summary.Cluster, batch.Summary.Heartbeat = summary.Domains, summary.Cluster, summary.Heartbeat
	err := g.config.Ledger.Save(batch)
	if g.store.summary = summary; err != nil {
		g.inventory.PutBack(batch)
		g.store.failed = time.Now()
	}
	g.report(savingRecords, err)
}

// saveIncidents writes the incidents that have changed, after an exchange with the shared journal.
func (g *Guard) saveIncidents() {
	g.store.incidents.Lock()
	defer g.store.incidents.Unlock()
	var shareErr error
	if g.config.Shared != nil {
		shareErr = g.pull()
	}
	var changed []ledger.Incident
	g.do(func(m *rules.Machine) {
		changed = slices.DeleteFunc(m.Incidents(), func(i ledger.Incident) bool { return !g.unsaved[rules.KeyOf(i)] })
		clear(g.unsaved)
	})
	for _, incident := range changed {
		if g.config.Shared != nil && shareErr == nil {
			incident, shareErr = g.push(incident)
		}
		_, err := g.config.Ledger.Merge(g.ctx, incident)
		if g.report(savingIncidents, err); errors.Join(err, shareErr) != nil {
			g.do(func(*rules.Machine) { g.unsaved[rules.KeyOf(incident)] = true })
		}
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
	if g.report(sharing, err); err == nil {
		g.do(func(m *rules.Machine) { incident = m.Adopt(shared.ID, shared) })
	}
	return incident, err
}

func (g *Guard) pull() error {
	ctx, cancel := context.WithTimeout(g.ctx, shareTimeout)
	defer cancel()
	incidents, err := g.config.Shared.Incidents(ctx)
	g.report(sharing, err)
	g.do(func(m *rules.Machine) { m.Pull(incidents) })
	return err
}
